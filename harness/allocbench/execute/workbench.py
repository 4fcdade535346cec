"""Everything that a plan needs on the machine that performs it, built and ready to launch."""

from __future__ import annotations

import os
import platform
import secrets
import tempfile
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from allocbench.allocators.specs import without_tuning
from allocbench.base import host, paths
from allocbench.base.errors import UserError, suggest
from allocbench.base.version import __version__
from allocbench.build import toolchain
from allocbench.build.libraries import library_of
from allocbench.build.programs import build_program
from allocbench.execute import children, emulation, messages, preload, testimony
from allocbench.execute.accounts import Account
from allocbench.execute.launcher import Command, LauncherError, Tree, Usage, tail
from allocbench.execute.native import build_idler, build_launcher, build_witness
from allocbench.execute.proof import Claim, Proof, examine
from allocbench.execute.watch import Watch
from allocbench.model.allocators import Allocator
from allocbench.model.cost import Death
from allocbench.model.plan import Program
from allocbench.model.provenance import Library, Provenance
from allocbench.model.samples import Failure, Status

MEMORY_METHODS = ("traced", "polled")
_LOG_BYTES = 16 * 1024


class Cancelled(Exception):
    """The run is being stopped, and the job under way has no result."""


@dataclass(frozen=True)
class Result:
    """One finished command. Its files last as long as the folder that it was started in."""

    usage: Usage
    proof: Proof
    folder: Path
    deaths: list[Death] = field(default_factory=list)  # among its children

    @property
    def stdout(self) -> Path:
        return self.folder / "stdout"

    @property
    def stderr(self) -> Path:
        return self.folder / "stderr"

    def counters(self) -> messages.Counters:
        return messages.counters(self.folder / "counters", self.usage.start_ns)

    def log(self) -> str:
        streams = ((path.name, tail(path, _LOG_BYTES)) for path in (self.stdout, self.stderr))
        return "".join(f"--- {name} ---\n{text.rstrip()}\n" for name, text in streams if text)

    def failure(self, expected_status: int = 0) -> Failure | None:
        """Return why this was not a clean run under the named allocator, or None if it was."""
        usage = self.usage
        if usage.start_error:
            return Failure(Status.NOT_STARTED, usage.ending)
        # A mix of two allocators often crashes, and the mix is then what the user must hear of.
        if self.proof.failure and self.proof.failure.status is Status.WRONG_ALLOCATOR:
            return self.proof.failure
        if usage.timed_out:
            return Failure(Status.TIMEOUT, usage.ending)
        if usage.exit_status == expected_status:
            return self.proof.failure
        stderr = tail(self.stderr, _LOG_BYTES)
        said = messages.misuse(stderr) or stderr.strip().rpartition("\n")[2][:200]
        status = Status.EXIT if usage.signal is None else Status.SIGNAL
        return Failure(status, f"{usage.ending}: {said}" if said else usage.ending)


@dataclass(frozen=True)
class Running:
    """A command under way; `wait` gives its result."""

    tree: Tree
    wait: Callable[[], Result]


class Workbench:
    """Measurements start every process through this. Several threads may use it at once."""

    def __init__(
        self,
        scratch: Path,
        arch: str,
        allocators: Sequence[Allocator] = (),
        programs: Mapping[str, Program] | None = None,
        page_size: int | None = None,
        announce: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.arch = arch
        self.allocators = {allocator.label: allocator for allocator in allocators}
        self.env = without_tuning(os.environ, allocators) | emulation.variables(page_size)
        self._page_size = page_size
        self._scratch = scratch
        self._emulator = toolchain.emulator(arch)
        self._trees: set[Tree] = set()
        self._cancelled = threading.Event()
        announce("the launcher")
        self._launcher = build_launcher()
        self._witness = build_witness(arch)
        self.libraries: dict[str, Path] = {}
        self.watch = Watch()
        self._copies: dict[Path, Path] = {}
        for label, allocator in self.allocators.items():
            announce(label)
            self.libraries[label] = library_of(allocator, arch)
        self.programs: dict[str, Path] = {}
        for name, program in (programs or {}).items():
            announce(name)
            self.programs[name] = build_program(name, program, arch)

    @property
    def emulated(self) -> bool:
        return bool(self._emulator)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Yield an empty folder, and remove it afterwards."""
        path = Path(tempfile.mkdtemp(dir=self._scratch))
        try:
            yield path
        finally:
            paths.remove_tree(path)
            for file in self._scratch.glob(f"{path.name}-*"):
                file.unlink()

    def drop_box(self, folder: Path) -> Path:
        """Return a new file that every process of a workload can write to, for as long as `folder`.

        A workload of root's may change its user. The file is then open to all who know its name,
        so the name must travel in a command's `private_env`.
        """
        file = self._scratch / f"{folder.name}-{secrets.token_hex(16)}"
        file.touch(0o600)
        if os.geteuid() == 0:
            file.chmod(0o666)
            self._scratch.chmod(0o711)
        return file

    @contextmanager
    def start(
        self,
        command: Command,
        allocator: str | None,
        folder: Path,
        *,
        footprint: bool = False,
        exempt: Collection[str] = (),
    ) -> Iterator[Running]:
        """Start a command under the allocator with this label, keeping its files within `folder`.

        With no allocator the command is a tool of this machine: not preloaded, proved or emulated.
        `footprint` follows the tree's memory and counters, which disturbs its timing.
        """
        files = Path(tempfile.mkdtemp(dir=folder))
        record = self.drop_box(folder)
        if allocator:
            command = self._under(command, allocator, files, record, footprint)
        method = self.memory_method if footprint else None

        def wait() -> Result:
            usage = tree.wait()
            if self._cancelled.is_set():
                raise Cancelled
            if not allocator:
                return Result(usage, Proof(), files)
            self.watch.check()
            if self._emulator:  # polling finds the emulator, and the witness is in its guest
                usage.seen = []
            library = self.usable(self.libraries[allocator], command.account)
            claim = Claim(library, self.allocators[allocator].is_libc, exempt)
            said = testimony.read(record)
            return Result(usage, examine(said, usage, claim), files, children.deaths(said, usage))

        with Tree(self._launcher, command, files, self.env, method) as tree:
            self._trees.add(tree)
            try:
                if self._cancelled.is_set():
                    raise Cancelled
                yield Running(tree, wait)
            finally:
                self._trees.discard(tree)

    def run(
        self,
        command: Command,
        allocator: str | None,
        folder: Path,
        *,
        footprint: bool = False,
        exempt: Collection[str] = (),
    ) -> Result:
        """Start a command as `start` does, and wait for it to end."""
        with self.start(command, allocator, folder, footprint=footprint, exempt=exempt) as running:
            return running.wait()

    def cancel(self) -> None:
        """Kill every running tree, and make the threads that wait for them raise `Cancelled`."""
        self._cancelled.set()
        for tree in self._trees.copy():
            tree.kill()

    def usable(self, file: Path, account: Account | None) -> Path:
        """Return a path at which an account can read a built file. Root's cache is private."""
        if account is None:
            return file
        if file not in self._copies:
            self._copies[file] = account.usable(file, self._scratch)
        return self._copies[file]

    def _under(
        self, command: Command, label: str, files: Path, record: Path, watched: bool
    ) -> Command:
        if account := command.account:
            account.give(files / "counters")
        env = {**command.env, **self.allocators[label].env, **command.overrides}
        ours = (self.usable(path, account) for path in (command.shim, self._witness) if path)
        entry = preload.entry(self.allocators[label], self.usable(self.libraries[label], account))
        # A suite's own preload precedes the allocator, since glibc would hide all that it defines.
        entries = [*map(preload.loadable, ours), env.pop("LD_PRELOAD", ""), entry]
        preloads = ":".join(filter(None, entries))
        if command.shim:
            env["ALLOCBENCH_SHIM"] = entries[0]
        if watched:
            env |= {"ALLOCBENCH_COUNTERS": str(files / "counters"), "ALLOCBENCH_LIBRARIES": "1"}
        if self._emulator:  # only the guest's loader may see the preload
            argv = [*self._emulator, "-E", f"LD_PRELOAD={preloads}", *command.argv]
        else:
            argv, env["LD_PRELOAD"] = list(command.argv), preloads
        if command.wrapper:
            argv, env = [*command.wrapper, *map("=".join, env.items()), *argv], {}
        private_env = {**command.private_env, "ALLOCBENCH_WITNESS": str(record)}
        return replace(command, argv=argv, env=env, private_env=private_env)

    @cached_property
    def memory_method(self) -> str:
        """The method is `traced` where the kernel allows ptrace, and otherwise `polled`."""
        chosen = os.environ.get("ALLOCBENCH_MEMORY_METHOD")
        if chosen and chosen not in MEMORY_METHODS:
            raise UserError(
                f"ALLOCBENCH_MEMORY_METHOD cannot be '{chosen}'; {suggest(chosen, MEMORY_METHODS)}"
            )
        if chosen:
            return chosen
        idle = Command([str(build_idler(host.arch()))], timeout=30)
        with self.folder() as files, Tree(self._launcher, idle, files, self.env, "traced") as tree:
            try:
                return "traced" if tree.wait().footprint_mib else "polled"
            except LauncherError:
                return "polled"

    def provenance(self, files: Iterable[str] = ()) -> Provenance:
        """Describe what the samples taken here depend on, which includes these portable paths.

        From now on, a change to any file that is hashed here stops the run.
        """
        hashed = self.programs | {name: paths.locate(name) for name in files}
        return Provenance(
            allocbench=__version__,
            python=platform.python_version(),
            host=host.describe(),
            emulated=self.emulated,
            emulator=emulation.describe(self.arch, self._page_size, self.env),
            compiler=toolchain.version(toolchain.compiler(self.arch)),
            memory_method=self.memory_method,
            libraries={
                label: Library(path=str(path), sha256=self.watch.add(path))
                for label, path in self.libraries.items()
            },
            programs={name: self.watch.add(path) for name, path in hashed.items()},
            dropped_variables=sorted(os.environ.keys() - self.env.keys()),
        )
