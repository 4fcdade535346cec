"""Reads the call stacks that `perf script` prints, and decides whose work each sample was."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from pathlib import Path

from allocbench.model.cost import ALLOCATOR_FRAME, Spent, Stacks

_FRAME = re.compile(r"\s+([0-9a-f]+) (.*) \((.*)\)$")
_KERNEL_FROM = 1 << 63
_LIBC = ("libc.so", "libc-2.", "libpthread", "ld-linux", "ld-2.", "[vdso]")
_OPERATORS = ("operator new", "operator delete")  # libstdc++'s, which other allocators replace
# perf picks any of a function's names, and may pick another one in each library.
_ALIASES = {"cfree": "free"} | {
    f"__libc_{name}": name for name in ("malloc", "calloc", "realloc", "memalign", "free")
}
_LONGEST_NAME, _MOST_FUNCTIONS = 100, 200
_THINNEST = 0.002  # the share of the samples below which a call path is cut short


@dataclass(frozen=True)
class Frame:
    offset: int  # within its file, or an address in the kernel
    symbol: str
    file: str  # without its folder

    @property
    def in_kernel(self) -> bool:
        return self.offset >= _KERNEL_FROM

    @property
    def name(self) -> str:
        if self.symbol == "[unknown]":
            return "[kernel]" if self.in_kernel else f"[{self.file.strip('[]')}]"
        name = self.symbol.partition("@")[0]
        return _ALIASES.get(name, name)[:_LONGEST_NAME].replace(";", ",")


def read(lines: Iterable[str]) -> Iterator[list[Frame]]:
    """Yield each sample's frames, the innermost first."""
    for is_frame, matches in groupby(map(_FRAME.match, lines), key=bool):
        if is_frame:
            yield [Frame(int(m[1], 16), m[2], Path(m[3]).name) for m in matches if m]


@dataclass
class Tally:
    """Takes the samples of one workload under one allocator."""

    files: Collection[str]  # the names under which the allocator's library may be loaded
    span: range | None  # where the allocator lies within that file, if it is not all of it
    user_samples: int = 0
    _functions: Counter[tuple[Spent, str]] = field(default_factory=Counter)
    _paths: Counter[tuple[str, ...]] = field(default_factory=Counter)

    def _is_allocator(self, frame: Frame) -> bool:
        if frame.file in self.files and (self.span is None or frame.offset in self.span):
            return True
        return frame.symbol.startswith(_OPERATORS)

    def add(self, frames: list[Frame]) -> None:
        """Work in libc or the kernel belongs to the first caller that is neither.

        An allocator's frame further up, such as its wrapper of a thread's start, claims nothing.
        """

        def serves(frame: Frame) -> bool:
            return frame.in_kernel or frame.file.startswith(_LIBC) or self._is_allocator(frame)

        leaf, below_program = frames[0], list(takewhile(serves, frames))
        own = [depth for depth, frame in enumerate(below_program) if self._is_allocator(frame)]
        if leaf.in_kernel:
            spent = Spent.KERNEL if own else Spent.PROGRAM_KERNEL
        elif own:
            spent = Spent.LIBC if own[0] else Spent.ALLOCATOR
        else:
            spent = Spent.PROGRAM
        self.user_samples += not leaf.in_kernel
        self._functions[spent, leaf.name] += 1
        names = [frame.name for frame in frames]
        if own:  # gives all allocators one frame in common, at which their stacks can be compared
            names.insert(own[-1] + 1, ALLOCATOR_FRAME)
        self._paths[tuple(name for name, _ in groupby(reversed(names)))] += 1

    def stacks(self) -> Stacks:
        parts: Counter[Spent] = Counter()
        for (spent, _), count in self._functions.items():
            parts[spent] += count
        functions = [(*key, count) for key, count in self._functions.most_common(_MOST_FUNCTIONS)]
        return Stacks(dict(parts), functions, self._pruned())

    def _pruned(self) -> dict[str, int]:
        through: Counter[tuple[str, ...]] = Counter()
        for path, count in self._paths.items():
            for depth in range(1, len(path) + 1):
                through[path[:depth]] += count
        least = _THINNEST * self._paths.total()
        kept: Counter[str] = Counter()
        for path, count in self._paths.items():
            depth = sum(through[path[:end]] >= least for end in range(1, len(path) + 1))
            kept[";".join(path[:depth])] += count
        return dict(kept)
