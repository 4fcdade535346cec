"""Reads what the witness recorded in a workload's processes. native/witness.c has the format."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

_FIELDS = 9


@dataclass(frozen=True)
class Start:
    """One exec, and the paths of the objects behind the program's allocation functions."""

    pid: int
    mark: int  # tells this exec from the others
    program: str
    malloc: str
    free: str
    new: str
    rival: bool  # whether operator new belongs to a second allocator, and is called


@dataclass(frozen=True)
class End:
    """A child that ended badly."""

    pid: int  # 0 if its parent was not told
    program: str  # empty if it is unknown, or if the child was forked and never called exec
    code: int  # its exit status, or its signal negated


@dataclass(frozen=True)
class Signal:
    """A signal that one process sent to end another."""

    sender: int
    target: int  # 0 or less for a group of processes
    number: int


@dataclass
class Testimony:
    starts: list[Start] = field(default_factory=list)
    ends: list[End] = field(default_factory=list)
    signals: list[Signal] = field(default_factory=list)
    libraries: set[str] = field(default_factory=set)  # complete only in the memory pass
    # The libraries that were opened with RTLD_DEEPBIND. One whose file is unknown has a bare name.
    deep_bound: set[str] = field(default_factory=set)


def read(record: Path) -> Testimony:
    fields = os.fsdecode(record.read_bytes()).split("\0")[:-1]
    found = Testimony()
    programs: dict[tuple[int, int], str] = {}  # by parent and child
    searched: dict[int, set[str]] = defaultdict(set)  # by pid, until it next lists its libraries
    bare_names: set[str] = set()
    for at in range(0, len(fields) - _FIELDS + 1, _FIELDS):
        kind, writer, first, second, program, malloc, free, new, rival = fields[at : at + _FIELDS]
        try:
            pid = int(writer)
            if kind == "started":
                found.starts.append(
                    Start(pid, int(second), program, malloc, free, new, bool(rival))
                )
                programs[int(first), pid] = program
            elif kind == "ended":
                child, code = int(first), os.waitstatus_to_exitcode(int(second))
                found.ends.append(End(child, programs.pop((pid, child), ""), code))
            elif kind == "signalled":
                found.signals.append(Signal(pid, int(first), int(second)))
            elif kind == "deep" and "/" in first:
                found.deep_bound.add(first)
            elif kind == "deep":
                searched[pid].add(first)
                bare_names.add(first)
            elif kind == "library":
                found.libraries.add(first)
                searched.pop(pid, None)
        except ValueError:  # a full disk cut a record short, and what follows is out of step
            break
    # A bare name that is in no later list of libraries was not found, and so was never loaded.
    listed = {path for path in found.libraries if Path(path).name in bare_names}
    unlisted = set().union(*searched.values()) - {Path(path).name for path in listed}
    found.deep_bound |= listed | unlisted
    return found
