"""Decides, from what native/witness.c recorded, whether the named allocator served a run."""

import os
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from allocbench.base import elf
from allocbench.execute.launcher import Usage
from allocbench.model.cost import Served
from allocbench.model.samples import Failure, Status

_FIELDS = 6


@dataclass
class Proof:
    failure: Failure | None = None
    # Each distinct program of the tree, with the objects behind its malloc, free and operator new.
    served: list[Served] = field(default_factory=list)


def _same_file(first: str, second: Path) -> bool:
    try:
        return second.samefile(first)
    except OSError:
        return False


def _unwitnessed(usage: Usage, witnessed: list[tuple[int, str]]) -> list[str]:
    """Return the programs that the tracer saw start, but that the witness never ran in."""
    expected = Counter(usage.programs)
    # A program that was killed may not have got as far as the witness.
    expected.subtract(
        (pid, program) for pid, program in dict(usage.programs).items() if pid in usage.killed
    )
    by_process = Counter(pid for pid, _ in (+expected).elements())
    by_process.subtract(pid for pid, _ in witnessed)
    expected.subtract(witnessed)
    # Under an emulator the two see different paths, so the count per process is what decides.
    return [program for pid, program in +expected if by_process[pid] > 0]


def examine(
    record: Path, usage: Usage, library: Path, is_libc: bool, exempt: Collection[str]
) -> Proof:
    """Judge a witness's record. Programs named in `exempt` need not use the allocator."""
    fields = os.fsdecode(record.read_bytes()).split("\0")[:-1]
    rows = [fields[n : n + _FIELDS] for n in range(0, len(fields) - _FIELDS + 1, _FIELDS)]
    proof = Proof()
    for program, malloc, free, new, rival in dict.fromkeys(tuple(row[1:]) for row in rows):
        # A program that keeps its own malloc to itself calls that one, whatever the loader says.
        in_use = program if elf.defines(program, "malloc") else malloc
        objects = {"malloc": in_use, "free": free, "new": new}
        names = {function: Path(path).name for function, path in objects.items()}
        proof.served.append(Served(Path(program).name, **names))
        if Path(program).name in exempt or proof.failure:
            continue
        for function, path in objects.items():
            ours = names[function] == "libc.so.6" if is_libc else _same_file(path, library)
            if not ours and (function != "new" or rival):
                proof.failure = _wrong_allocator(program, function, path, library)
                break
    if proof.failure:
        return proof
    missed = _unwitnessed(usage, [(int(row[0]), row[1]) for row in rows])
    missed = [program for program in missed if Path(program).name not in exempt]
    if missed or all(Path(row[1]).name in exempt for row in rows):
        who = missed[0] if missed else "the program"
        proof.failure = Failure(
            Status.NOT_PRELOADED,
            f"{who} did not load the allocator: it is statically linked or set-user-ID, or was "
            "started without LD_PRELOAD",
        )
    return proof


def _wrong_allocator(program: str, function: str, path: str, library: Path) -> Failure:
    name = Path(program).name
    if path == program:
        detail = f"{name} has its own {function} built in, which no preload can replace"
    elif function == "new":
        detail = f"{name} takes operator new from {Path(path).name}, not from {library.name}"
    else:
        detail = (
            f"{name} took {function} from {Path(path).name}: {library.name} exports no "
            f"{function}, or could not be loaded"
        )
    return Failure(Status.WRONG_ALLOCATOR, detail)
