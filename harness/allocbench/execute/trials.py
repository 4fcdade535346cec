"""Many fresh processes under one allocator, through native/repeat.c."""

import functools
import hashlib
import os
import struct
from dataclasses import dataclass, replace
from pathlib import Path

from allocbench import host
from allocbench.build.programs import build_repeater
from allocbench.execute.launcher import Command, LauncherError
from allocbench.execute.proof import Failure
from allocbench.execute.workbench import Workbench

_JOURNAL = struct.Struct("=6I")  # workloads/probes/journal.h


@dataclass(frozen=True)
class Caps:
    """On each trial."""

    seconds: float
    memory_mib: int


@dataclass(frozen=True)
class Trial:
    """How one process ended, and its journal at that moment."""

    capped: str = ""  # "time" or "memory" if we killed it
    exit_status: int | None = 0
    signal: int | None = None
    reached: bool = False
    accessing: bool = False
    in_call: bool = False
    missed: bool = False
    finished: bool = False
    round: int = 0
    stdout: str = ""  # only the end of each
    stderr: str = ""


@dataclass(frozen=True)
class Batch:
    trials: list[Trial]
    unproven: Failure | None  # set unless the named allocator served the trials


def seeds(bench: Workbench, label: str, name: str) -> dict[str, int]:
    """The seed variables of the first trial in the batch called `name`. They follow from the plan's
    seed, so a run can be repeated. Only our plugins can be seeded: others seed themselves."""
    allocator = bench.allocators[label]
    text = f"{bench.plan.seed}/{allocator.options.get('seed')}/{name}"
    first, second = struct.unpack_from("=2Q", hashlib.sha256(text.encode()).digest())
    own = {f"{allocator.name.upper()}_SEED": (second >> 2) + 1} if allocator.folder else {}
    return {"PROBE_SEED": first >> 2} | own


@functools.cache
def _repeater() -> Path:
    return build_repeater(host.arch())


def repeat(
    bench: Workbench,
    label: str,
    command: Command,
    count: int,
    caps: Caps,
    name: str,
    stop_at_failure: bool = False,
) -> Batch:
    wrapper = [str(_repeater()), f"-n{count}", f"-t{caps.seconds}", f"-m{caps.memory_mib}"]
    wrapper += [f"-s{variable}={first}" for variable, first in seeds(bench, label, name).items()]
    wrapper += ["-x", "--"] if stop_at_failure else ["--"]
    with bench.folder() as folder:
        wrapped = replace(command, wrapper=wrapper, cwd=command.cwd or folder)
        result = bench.run(wrapped, label, folder)
        if result.usage.exit_status != 0:
            failure = result.failure()
            raise LauncherError(f"could not run trials: {failure.detail if failure else ''}")
        trials = [_read(line) for line in result.stdout.read_text().splitlines()]
    return Batch(trials, result.proof.failure)


def _read(line: str) -> Trial:
    ending, status, *encoded = line.split()
    journal, stdout, stderr = (bytes.fromhex(field[1:]) for field in encoded)
    reached, accessing, calls, missed, finished, round_ = _JOURNAL.unpack_from(journal)
    code = os.waitstatus_to_exitcode(int(status))
    return Trial(
        capped="" if ending == "ended" else ending,
        exit_status=code if code >= 0 else None,
        signal=-code if code < 0 else None,
        reached=bool(reached),
        accessing=bool(accessing),
        in_call=bool(calls),
        missed=bool(missed),
        finished=bool(finished),
        round=round_,
        stdout=stdout.decode(errors="replace"),
        stderr=stderr.decode(errors="replace"),
    )
