"""Asks valgrind whether a case really commits its heap error, and remembers the answer."""

import hashlib
import threading
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from allocbench.base import paths
from allocbench.base.files import write_atomically
from allocbench.build.cache import sha256
from allocbench.execute import preload
from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Workbench
from allocbench.measure.protect.juliet.tree import WEAKNESSES
from allocbench.measure.trials import memcheck

_RULES = 1  # raise this when the meaning of a verdict changes, so that cached ones are dropped
_SECONDS = 60  # a case that overflows its own loop counter never ends
_ACCESSES = ("read ", "write ")


class Verdict(Struct, frozen=True):
    confirmed: bool
    sites: list[str]  # the instructions that access the heap wrongly, as object+offset


class Verdicts:
    def __init__(self, bench: Workbench, dice: Path) -> None:
        self._bench, self._dice = bench, dice
        self._known: dict[Path, Verdict] = {}
        self._locks: dict[Path, threading.Lock] = {}

    def of(self, program: Path, cwe: str) -> Verdict:
        """All of a run's allocators get the same verdict, even one that is not fit to be cached."""
        with self._locks.setdefault(program, threading.Lock()):
            if program not in self._known:
                self._known[program] = self._cached(program, cwe)
            return self._known[program]

    def _cached(self, program: Path, cwe: str) -> Verdict:
        key = f"{_RULES} {cwe} {program.name} {sha256(program)} {sha256(self._dice)}"
        file = paths.cache() / "juliet" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
        with suppress(OSError, ValueError):
            return msgspec.json.decode(file.read_bytes(), type=Verdict)
        verdict, final = self._ask(program, cwe)
        if final:
            with suppress(OSError):  # without the cache, the next run only takes longer
                file.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(file, msgspec.json.encode(verdict).decode())
        return verdict

    def _ask(self, program: Path, cwe: str) -> tuple[Verdict, bool]:
        """Return the verdict, and whether more time could not have changed it."""
        with self._bench.folder() as folder:
            env = {"LD_PRELOAD": preload.loadable(self._dice)}
            command = Command([str(program)], env, cwd=folder, timeout=_SECONDS)
            errors, usage = memcheck.run(command, self._bench, "--read-inline-info=no")
        accesses = [e for e in errors if e.kind.startswith(_ACCESSES)]
        of_the_heap = [e for e in errors if e.at_heap_block or e not in accesses]
        confirmed = any(error.kind in WEAKNESSES[cwe].errors for error in of_the_heap)
        sites = sorted({error.site for error in accesses if error.at_heap_block and error.site})
        return Verdict(confirmed, sites), confirmed or not usage.timed_out
