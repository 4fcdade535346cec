"""A ranking of allocators, as plain data."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

from allocbench.model.allocators import Allocator
from allocbench.render.report import Cell
from allocbench.stats.interval import Interval

_What = TypeVar("_What", bound=Hashable)


class Rank(StrEnum):
    """The verdicts of docs/reports.md, from best to worst."""

    BEST = "best trade-off"
    PERHAPS = "perhaps best"
    CLOSE = "probably beaten"
    BEATEN = "beaten"
    UNRANKED = "not ranked"


class RankBy(StrEnum):
    """The figure that stands for protection in a ranking."""

    DEFEATED = "defeated"  # the share of persistent attackers
    STOPPED = "stopped"  # the share of single bugs


@dataclass
class Candidate:
    """One allocator in one ranking. A figure that was not measured is None."""

    name: str
    origin: str
    allocator: Allocator | None = None
    time: Interval | None = None
    memory: Interval | None = None
    costs: dict[str, Interval] = field(default_factory=dict)  # by metric, with those two
    rank_by: RankBy = RankBy.DEFEATED
    defeated: Interval | None = None
    stop_rate: Interval | None = None
    rate: Interval | None = None
    slowest: tuple[Interval, str] | None = None  # its worst time ratio, and the benchmark
    classes: dict[str, float] = field(default_factory=dict)  # `protection`, by bug class
    faults: list[str] = field(default_factory=list)  # each of these keeps it from being ranked
    gaps: list[str] = field(default_factory=list)  # why a figure is missing
    evidence: dict[str, Cell] = field(default_factory=dict)  # further columns, not used to rank
    verdict: Rank = Rank.UNRANKED
    reason: str = ""

    @property
    def best(self) -> bool:
        return self.verdict is Rank.BEST

    @property
    def protection(self) -> Interval | None:
        return self.defeated if self.rank_by is RankBy.DEFEATED else self.stop_rate

    @property
    def complete(self) -> bool:
        return bool(self.time and self.memory and self.protection)

    @property
    def ranked(self) -> bool:
        return self.complete and not self.faults


@dataclass
class Ranking:
    """Allocators that were measured on one machine, with the same benchmarks and probes."""

    name: str
    rank_by: RankBy
    candidates: list[Candidate]
    basis: list[str]  # what the figures cover, and what they leave out
    warnings: list[str]
    metrics: list[str] = field(default_factory=list)  # the costs that its benchmarks have


def common_ground(measured: Mapping[str, Collection[_What]]) -> set[_What]:
    """Choose the benchmarks or cases to compare on, given those that each allocator has.

    These are the ones that every allocator has. If there is none, take the one allocator's set
    that the most allocators have in full, and among such sets the largest.
    """
    sets = [set(own) for own in measured.values() if own]
    if not sets:
        return set()

    def merit(one: set[_What]) -> tuple[int, int, list[str]]:
        # The last part settles a tie without regard to the order of the folders.
        return sum(one <= other for other in sets), len(one), sorted(map(repr, one))

    return set.intersection(*sets) or max(sets, key=merit)
