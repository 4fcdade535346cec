"""Runs a command in many fresh processes under one allocator, through execute/native/repeat.c."""

import functools
import hashlib
import os
import struct
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from allocbench.base import host
from allocbench.execute import messages
from allocbench.execute.launcher import Command, LauncherError
from allocbench.execute.native import build_idler, build_repeater
from allocbench.execute.workbench import Workbench
from allocbench.model.allocators import option_variable
from allocbench.model.samples import Failure
from allocbench.model.trials import GuardMethod, TrialRules

_JOURNAL = struct.Struct("=6I232s")  # workloads/probes/journal.h
_THROUGH_LIBC = 2  # a value of its field `accessing`
_EMULATED_PATIENCE = 10
_FEWEST_TWINS, _TRIALS_PER_TWIN = 3, 8


@dataclass(frozen=True)
class Trial:
    """How one process ended, and its journal at that moment."""

    capped: str = ""  # "time" or "memory" if we killed it
    exit_status: int | None = 0
    signal: int | None = None
    reached: bool = False
    accessing: bool = False
    through_libc: bool = False  # the bad access is a call of memcpy or the like
    in_call: bool = False
    missed: bool = False
    finished: bool = False
    round: int = 0
    fault: str = ""  # the instruction that faulted, as object+offset
    unexplained: bool = False  # a real program exited with a status that its case does not expect
    stdout: str = ""  # only the end of each
    stderr: str = ""


@dataclass(frozen=True)
class Trials:
    """The trials of one batch, before they are judged."""

    trials: list[Trial]
    unproven: Failure | None  # set unless the named allocator served the trials


@runtime_checkable
class Reviewer(Protocol):
    """A workbench that is shown each batch, with the command that would repeat each trial."""

    def review(self, label: str, trials: list[tuple[Command, Trial]], buggy: bool) -> None: ...


def twins_for(count: int) -> int:
    """Return how many runs without the bug must succeed for this many trials to count."""
    return max(_FEWEST_TWINS, count // _TRIALS_PER_TWIN)


@functools.cache
def _repeater() -> Path:
    return build_repeater(host.arch())


@dataclass(frozen=True)
class TrialRunner:
    bench: Workbench
    rules: TrialRules
    seed: int  # the plan's
    _guard_methods: dict[str, GuardMethod | None] = field(default_factory=dict)

    def seeds(self, label: str, name: str) -> dict[str, int]:
        """Return the seed variables of the first trial in the batch called `name`.

        They follow from the plan's seed, so a run can be repeated. Only our plugins can be given a
        seed; other allocators choose their own.
        """
        allocator = self.bench.allocators[label]
        text = f"{self.seed}/{allocator.options.get('seed')}/{name}"
        first, second = struct.unpack_from("=2Q", hashlib.sha256(text.encode()).digest())
        own = {option_variable(allocator.name, "seed"): (second >> 2) + 1}
        return {"PROBE_SEED": first >> 2} | (own if allocator.folder else {})

    def drain(self, label: str) -> dict[str, str]:
        """Return the variable that makes a trial wait for an asynchronous allocator."""
        milliseconds = max(self.rules.drain_ms, self.bench.allocators[label].drain_ms)
        return {"PROBE_DRAIN_MS": str(milliseconds)}

    def guard_method(self, label: str) -> GuardMethod | None:
        """Ask the allocator, in a process that is started as its trials are.

        The kernel, an emulator, a sandbox and the allocator's options can each rule markers out.
        """
        if label not in self._guard_methods:
            with self.bench.folder() as folder:
                file = folder / "counters"
                idle = [str(build_idler(self.bench.arch))]
                self.repeat(label, Command(idle, {"ALLOCBENCH_COUNTERS": str(file)}), 1, "guards")
                markers = messages.counters(file, 0).totals.get("uses_guard_markers")
            found = GuardMethod.MARKERS if markers else GuardMethod.MPROTECT
            self._guard_methods[label] = None if markers is None else found
        return self._guard_methods[label]

    @property
    def timeout(self) -> float:
        return self.rules.timeout * (1 if self.bench.arch == host.arch() else _EMULATED_PATIENCE)

    def repeat(
        self,
        label: str,
        command: Command,
        count: int,
        name: str,
        stop_at_failure: bool = False,
        buggy: bool = False,
    ) -> Trials:
        """Run the trials. If the command has a timeout of its own, that applies to each trial."""
        seeds = self.seeds(label, name)
        caps = [f"-t{command.timeout or self.timeout}", f"-m{self.rules.memory_mib}"]
        wrapper = [str(_repeater()), f"-n{count}", *caps]
        wrapper += [f"-s{variable}={first}" for variable, first in seeds.items()]
        wrapper += ["-x", "--"] if stop_at_failure else ["--"]
        with self.bench.folder() as folder:
            wrapped = replace(command, wrapper=wrapper, cwd=command.cwd or folder, timeout=None)
            result = self.bench.run(wrapped, label, folder)
            if result.usage.exit_status != 0:
                failure = result.failure()
                raise LauncherError(f"could not run trials: {failure.detail if failure else ''}")
            trials = [_read(line) for line in result.stdout.read_text().splitlines()]
        if isinstance(self.bench, Reviewer):
            own = ({v: str(first + n) for v, first in seeds.items()} for n in range(len(trials)))
            commands = (replace(command, overrides={**command.overrides, **each}) for each in own)
            self.bench.review(label, list(zip(commands, trials, strict=True)), buggy)
        return Trials(trials, result.proof.failure)


def _read(line: str) -> Trial:
    ending, status, *encoded = line.split()
    journal, stdout, stderr = (bytes.fromhex(word[1:]) for word in encoded)
    reached, accessing, calls, missed, finished, round_, fault = _JOURNAL.unpack_from(journal)
    code = os.waitstatus_to_exitcode(int(status))
    return Trial(
        capped="" if ending == "ended" else ending,
        exit_status=code if code >= 0 else None,
        signal=-code if code < 0 else None,
        reached=bool(reached),
        accessing=bool(accessing),
        through_libc=accessing == _THROUGH_LIBC,
        in_call=bool(calls),
        missed=bool(missed),
        finished=bool(finished),
        round=round_,
        fault=os.fsdecode(fault.partition(b"\0")[0]),
        stdout=stdout.decode(errors="replace"),
        stderr=stderr.decode(errors="replace"),
    )
