"""A comparison of allocators, as plain data."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from allocbench.render.report import Cell

_Who = TypeVar("_Who", bound=Hashable)
_What = TypeVar("_What", bound=Hashable)


@dataclass(frozen=True)
class Span:
    """An estimate and its 95% interval, if it has one."""

    value: float
    low: float | None
    high: float | None


@dataclass
class Standing:
    """One allocator in one comparison. What was not measured is None."""

    name: str
    origin: str
    time: Span | None = None
    memory: Span | None = None
    stop_rate: Span | None = None
    rate: Span | None = None
    slowest: tuple[float, str] | None = None  # its worst time ratio, and the benchmark
    classes: dict[str, float] = field(default_factory=dict)  # the share stopped, by bug class
    faults: list[str] = field(default_factory=list)  # each keeps it out of the ranking
    gaps: list[str] = field(default_factory=list)  # why a figure is missing
    evidence: dict[str, Cell] = field(default_factory=dict)  # not ranked on; by column
    best: bool = False
    verdict: str = ""
    reason: str = ""

    @property
    def complete(self) -> bool:
        return bool(self.time and self.memory and self.stop_rate)

    @property
    def ranked(self) -> bool:
        return self.complete and not self.faults


@dataclass
class Comparison:
    """Allocators measured on one machine, with the same benchmarks and the same probes."""

    name: str
    standings: list[Standing]
    basis: list[str]  # what the figures cover, and what they leave out
    warnings: list[str]


def common_ground(measured: Mapping[_Who, Collection[_What]]) -> set[_What]:
    """What everyone has or, if that is nothing, the most that the most of them have."""
    sets = [set(own) for own in measured.values() if own]
    if not sets:
        return set()
    shared = set.intersection(*sets)
    return shared or max(sets, key=lambda one: (sum(one <= other for other in sets), len(one)))
