"""The Python side of native/launch.c: one process tree, started, accounted for and ended."""

from __future__ import annotations

import errno
import os
import signal
import socket
import struct
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from allocbench.base import paths
from allocbench.base.errors import UserError
from allocbench.execute.accounts import Account
from allocbench.model.samples import ending_of

_TURN = struct.Struct("q128s")  # `struct turn` in native/turns.c
_NO_FAILURE = (0, errno.EINPROGRESS)  # the second is a connection that is under way


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)  # added for the workload alone
    # These reach it through the launcher's environment, because anyone can read a command line.
    private_env: Mapping[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    stdin: Path | None = None
    timeout: float | None = None
    limits: Mapping[int, int] = field(default_factory=dict)  # by resource.RLIMIT_*; -1 is none
    cpus: Sequence[int] = ()
    account: Account | None = None  # whom to run as, if not ourselves
    count_calls: bool = False  # the system calls that manage memory; disturbs timing
    screened: bool = False  # watch for what it shares with other processes; disturbs timing
    in_turns: bool = False  # it runs only when it is given a turn, and its pauses are not timed
    # These three apply only under an allocator.
    overrides: Mapping[str, str] = field(default_factory=dict)  # win over the allocator's variables
    shim: Path | None = None  # preloaded ahead of the allocator
    # A tool of this machine that starts the workload, and is not preloaded itself. Like `env`, it
    # is given NAME=VALUE words and then the command.
    wrapper: Sequence[str] = ()


@dataclass(frozen=True)
class Sighting:
    """A program that polling found running."""

    pid: int
    mark: int  # tells its exec from the others
    program: str


@dataclass(frozen=True)
class Turn:
    """How a tree stood when its turn ended."""

    total_seconds: float  # of all its turns
    cpus: bytes  # the cpu_set_t of those that it was running on


@dataclass
class Usage:
    """What the kernel says of one finished tree."""

    exit_status: int | None = None
    signal: int | None = None
    timed_out: bool = False
    start_error: str = ""
    left_processes: bool = False  # some outlived the workload and had to be killed
    start_ns: int = 0  # on CLOCK_MONOTONIC
    end_ns: int = 0  # on the same clock; `seconds` leaves out the pauses between turns
    seconds: float = 0.0
    user_seconds: float = 0.0
    system_seconds: float = 0.0
    max_rss_mib: float = 0.0
    footprint_mib: float | None = None
    lazy_free_mib: float = 0.0
    unseen_mib: float = 0.0  # the most that unreadable shared memory can add to the footprint
    timeline: list[tuple[float, float]] = field(default_factory=list)  # seconds, MiB
    # The pids in these three are the processes' own, as seen inside any PID namespace.
    programs: list[tuple[int, str]] = field(default_factory=list)  # each exec; traced runs only
    seen: list[Sighting] = field(default_factory=list)  # polled runs only
    # Each process that the launcher saw die of a signal, with that signal. It is 0 for the first
    # process, and for those that the launcher killed. Without tracing, only orphans are seen.
    killed: dict[int, int] = field(default_factory=dict)
    calls: dict[str, int] = field(default_factory=dict)  # by system call, if counted
    # If it was screened: each kind of use (see native/screen.c) with its path, in order, and the
    # share of its time in which no thread was ready to run.
    uses: dict[tuple[str, str], None] = field(default_factory=dict)
    idle_share: float = 0.0

    @property
    def ending(self) -> str:
        """How the workload ended, in words."""
        if self.start_error:
            return f"could not be started: {self.start_error}"
        if self.timed_out:
            return f"timed out after {self.seconds:.3g} s"
        return ending_of(-self.signal if self.signal else self.exit_status or 0)


def _read_usage(report: str) -> Usage | None:
    usage, values = Usage(), {}
    tried: dict[str, list[tuple[str, str]]] = {}  # by task, in the call that it is making
    for line in report.split("\n"):
        key, _, value = line.partition(" ")
        first, _, rest = value.partition(" ")
        if key == "exec":
            usage.programs.append((int(first), rest))
        elif key == "killed":
            usage.killed.setdefault(int(first), int(rest))
        elif key == "seen":
            mark, _, program = rest.partition(" ")
            usage.seen.append(Sighting(int(first), int(mark), program))
        elif key == "calls":
            usage.calls[first] = int(rest)
        elif key == "tries":
            kind, _, path = rest.partition(" ")
            tried.setdefault(first, []).append((kind, path))
        elif key == "returns":
            uses = tried.pop(first, [])
            if int(rest) in _NO_FAILURE:
                usage.uses |= dict.fromkeys(uses)
        elif key == "point":
            usage.timeline.append((round(int(first) / 1e9, 4), round(int(rest) / 1024, 2)))
        else:
            values[key] = value
    if "done" not in values:
        return None
    code = os.waitstatus_to_exitcode(int(values["status"]))
    usage.exit_status, usage.signal = (code, None) if code >= 0 else (None, -code)
    usage.timed_out = values["ending"] == "timeout"
    usage.left_processes = values["ending"] == "leftovers"
    usage.start_error = os.strerror(int(values["errno"])) if int(values["errno"]) else ""
    usage.start_ns = int(values["start_ns"])
    usage.seconds = (int(values["end_ns"]) - usage.start_ns) / 1e9
    usage.end_ns = int(values["end_ns"]) + int(values["paused_ns"])
    usage.user_seconds = int(values["user_us"]) / 1e6
    usage.system_seconds = int(values["system_us"]) / 1e6
    usage.max_rss_mib = int(values["max_rss_kib"]) / 1024
    if looks := int(values.get("looks", 0)):
        usage.idle_share = int(values["idle_looks"]) / looks
    if "footprint_kib" in values:
        usage.footprint_mib = int(values["footprint_kib"]) / 1024
        usage.lazy_free_mib = int(values["lazy_free_kib"]) / 1024
        usage.unseen_mib = int(values["unseen_kib"]) / 1024
    return usage


class LauncherError(UserError):
    """The launcher itself failed or was killed, so there is no result, good or bad."""


class Tree:
    """A running workload. Leaving the `with` block kills whatever remains of it.

    Its output goes to the files `stdout` and `stderr` in `folder`: a pipe would make the workload
    wait for us, and would wake us while it is being timed.
    """

    def __init__(
        self,
        launcher: Path,
        command: Command,
        folder: Path,
        base_env: Mapping[str, str],
        memory_method: str | None = None,
    ) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        theirs, ours = os.pipe()
        self._lifeline: int | None = ours
        argv = [str(launcher), "-r", str(folder / "report"), "-l", str(theirs)]
        if command.timeout:
            argv += ["-t", repr(command.timeout)]
        if memory_method:
            argv += ["-m", memory_method]
        argv += [f"-e{name}={value}" for name, value in command.env.items()]
        argv += [f"-L{resource}={limit}" for resource, limit in command.limits.items()]
        argv += [f"-c{cpu}" for cpu in command.cpus]
        if command.count_calls:
            argv.append("-s")
        if command.screened:
            argv.append("-w")
        passed = [theirs]
        self._turns: socket.socket | None = None
        if command.in_turns:
            self._turns, their_end = socket.socketpair()
            passed.append(their_end.detach())
            argv.append(f"-T{passed[-1]}")
        if account := command.account:
            argv.append(f"-u{account.uid}:{account.gid}")
            for stream in ("stdout", "stderr"):  # a server may open /dev/stderr anew
                account.give(folder / stream)
        try:
            with ExitStack() as files:
                # In a session of its own, it survives a signal to our process group and cleans up.
                self._process = subprocess.Popen(
                    [*argv, "--", *command.argv],
                    stdin=files.enter_context((command.stdin or Path(os.devnull)).open("rb")),
                    stdout=files.enter_context((folder / "stdout").open("wb")),
                    stderr=files.enter_context((folder / "stderr").open("wb")),
                    cwd=command.cwd,
                    env={**base_env, **command.private_env},
                    pass_fds=passed,
                    start_new_session=True,
                )
        except BaseException:
            self.kill()
            raise
        finally:
            for descriptor in passed:
                os.close(descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._process.wait()
        if self._turns:
            self._turns.close()

    @property
    def pid(self) -> int:
        """The launcher's process id. Every process of the workload descends from it."""
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def send_signal(self, number: int = signal.SIGTERM) -> None:
        """Pass SIGTERM, SIGINT or SIGQUIT to the workload's first process."""
        self._process.send_signal(number)

    def take_turn(self, seconds: float, cpus: bytes = b"") -> Turn | None:
        """Let the tree run for this long, beginning on these CPUs. Return None if it has ended."""
        assert self._turns
        with suppress(ConnectionError):
            self._turns.sendall(_TURN.pack(round(seconds * 1e9), cpus))
            if reply := self._turns.recv(_TURN.size, socket.MSG_WAITALL):
                nanoseconds, cpus = _TURN.unpack(reply)
                return Turn(nanoseconds / 1e9, cpus)
        return None

    def pause(self) -> None:
        self.take_turn(0)

    def proceed(self) -> None:
        """Let a tree that takes turns run until its next turn or pause."""
        assert self._turns
        with suppress(ConnectionError):
            self._turns.sendall(_TURN.pack(-1, b""))

    def kill(self) -> None:
        """Have the launcher kill the whole tree. Safe from any thread."""
        with self._lock:
            if self._lifeline is not None:
                os.close(self._lifeline)
                self._lifeline = None

    def wait(self) -> Usage:
        code = self._process.wait()
        usage = None
        if code == 0:
            with suppress(FileNotFoundError):
                usage = _read_usage(os.fsdecode((self.folder / "report").read_bytes()))
        if usage is None:
            said = tail(self.folder / "stderr", 200).strip().rpartition("\n")[2]
            reason = f"was killed by signal {-code}" if code < 0 else f"failed ({said})"
            if paths.is_full(self.folder):
                reason = f"found the disk of {paths.temporary()} full (TMPDIR can name another)"
            raise LauncherError(f"the launcher {reason}, so its sample was not taken")
        return usage


def tail(path: Path, size: int) -> str:
    """Return the last bytes of a file as text, or "" if the file is gone."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size).decode(errors="replace")
    except FileNotFoundError:
        return ""
