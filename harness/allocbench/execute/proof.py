"""Decides, from what native/witness.c recorded, whether the named allocator served a run."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from allocbench.base import elf
from allocbench.execute import builtin
from allocbench.execute.launcher import Usage
from allocbench.execute.testimony import Start, Testimony
from allocbench.model.cost import Served
from allocbench.model.samples import Failure, Status

_MALLOC_FAMILY = frozenset(
    {"malloc", "calloc", "realloc", "free", "memalign", "posix_memalign", "aligned_alloc"}
    | {"_Znwm", "_Znam"}
)


@dataclass
class Proof:
    failure: Failure | None = None
    # Each distinct program of the tree, with the objects behind its malloc, free and operator new.
    served: list[Served] = field(default_factory=list)
    # A phrase for each library that may use another allocator. How much it is used cannot be known.
    bypasses: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Claim:
    """The allocator that a run was meant to have."""

    library: Path
    is_libc: bool
    exempt: Collection[str]  # the names of the programs and libraries that it need not serve

    def is_allocator(self, path: str) -> bool:
        if self.is_libc:
            return Path(path).name == "libc.so.6"
        try:
            return self.library.samefile(path)
        except OSError:
            return False

    def covers(self, path: str) -> bool:
        return Path(path).name not in self.exempt


def examine(testimony: Testimony, usage: Usage, claim: Claim) -> Proof:
    starts = {(s.program, s.malloc, s.free, s.new, s.rival): s for s in testimony.starts}.values()
    proof = Proof(bypasses=list(_bypasses(testimony, claim)))
    wrong: list[str] = []
    for start in starts:
        # A program that keeps its own malloc to itself calls that one, whatever the loader says.
        malloc = start.program if builtin.defines_malloc(Path(start.program)) else start.malloc
        objects = (start.program, malloc, start.free, start.new)
        proof.served.append(Served(*(Path(path).name for path in objects)))
        if claim.covers(start.program):
            wrong += _other_allocators(start, malloc, claim)
    wrong += (
        f"{path.name} was opened with RTLD_DEEPBIND, so it calls glibc's malloc; open it without "
        f"that flag, or accept this with --exempt {path.name}"
        for path in _deep_bound(testimony, claim)
        if _may_allocate(path)
    )
    missed = [*_untraced(testimony, usage), *_unpolled(testimony, usage)]
    missed = list(filter(claim.covers, missed))
    if wrong:
        proof.failure = Failure(Status.WRONG_ALLOCATOR, wrong[0])
    elif missed or not any(claim.is_allocator(start.malloc) for start in starts):
        proof.failure = Failure(
            Status.NOT_PRELOADED,
            f"{missed[0] if missed else 'the program'} did not load the allocator: it is "
            "statically linked or set-user-ID, was started without LD_PRELOAD, or runs as a user "
            "who cannot read ALLOCBENCH_CACHE and TMPDIR",
        )
    return proof


def _other_allocators(start: Start, malloc: str, claim: Claim) -> Iterator[str]:
    name, library = Path(start.program).name, claim.library.name
    for function, path in (("malloc", malloc), ("free", start.free)):
        if path == start.program:
            yield f"{name} has its own {function} built in, which no preload can replace"
        elif claim.is_allocator(path):
            continue
        elif Path(path).name != "libc.so.6" and _defines(claim.library, function):
            yield (
                f"{name} took {function} from {Path(path).name}: that is preloaded ahead of "
                f"{library}, or {library} could not be loaded"
            )
        else:
            yield (
                f"{name} took {function} from {Path(path).name}: {library} exports no "
                f"{function}, or could not be loaded"
            )
    if start.rival and not claim.is_allocator(start.new):
        yield f"{name} takes operator new from {Path(start.new).name}, not from {library}"
    if rival := builtin.rival(Path(start.program), claim.library):
        yield f"{name} {rival}, which {library} cannot replace; to measure it, {rival.remedy}"


def _defines(library: Path, function: str) -> bool:
    return bool(elf.symbols(library, {function}).defined)


def _deep_bound(testimony: Testimony, claim: Claim) -> list[Path]:
    """Return the libraries that prefer glibc's malloc, unless that is the one being measured."""
    found = () if claim.is_libc else filter(claim.covers, testimony.deep_bound)
    return sorted(map(Path, found))


def _may_allocate(library: Path) -> bool:
    readable = library.is_absolute() and library.exists()
    return not readable or bool(elf.symbols(library, _MALLOC_FAMILY).imported)


def _bypasses(testimony: Testimony, claim: Claim) -> Iterator[str]:
    for path in _deep_bound(testimony, claim):
        if not _may_allocate(path):
            yield f"any library that {path.name} brings in is bound to glibc by RTLD_DEEPBIND"
    for path in map(Path, sorted(filter(claim.covers, testimony.libraries))):
        # A library that defines malloc is an allocator itself, and has been displaced or proved.
        if not builtin.defines_malloc(path) and (rival := builtin.rival(path, claim.library)):
            yield f"{path.name} {rival}"


def _untraced(testimony: Testimony, usage: Usage) -> list[str]:
    """Return the programs that the tracer saw start, but that the witness never ran in."""
    witnessed = [(start.pid, start.program) for start in testimony.starts]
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


def _unpolled(testimony: Testimony, usage: Usage) -> list[str]:
    """Return the programs that polling found running, but that the witness never ran in."""
    marks = {start.mark for start in testimony.starts}
    killed = {*usage.killed, *(end.pid for end in testimony.ends if end.code < 0)}
    return [
        seen.program for seen in usage.seen if seen.mark not in marks and seen.pid not in killed
    ]
