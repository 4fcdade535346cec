"""`report --require`: the best-protected allocator whose intervals lie within the user's limits."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import pandas as pd

from allocbench.base.errors import UserError, unknown
from allocbench.model.allocators import BASELINE
from allocbench.render.cells import ABSENT, listed
from allocbench.render.report import Cell, Report, Table, Tone
from allocbench.reports.tradeoff.costs import WHOLE
from allocbench.reports.tradeoff.model import Candidate, RankBy, Ranking
from allocbench.reports.tradeoff.tables import cost_cell, protection_cell
from allocbench.stats import interval
from allocbench.stats.interval import Interval

_LIMIT = re.compile(r"\s*([^<>=\s]+)\s*(<=?|>=?)\s*(\d{1,9}(?:\.\d*)?|\.\d+)\s*([%x×]?)\s*")
_COLUMNS = ["allocator", "verdict", "chosen", "limit", "value", "ci_low", "ci_high", "comparison"]
_RULE = (
    "An allocator is within a limit only if its whole 95% interval is. A cost is the geometric "
    f"mean of its ratios to {BASELINE}, and with several suites, sizes or machines the worst "
    "counts."
)


class Fit(StrEnum):
    """From best to worst."""

    WITHIN = "within"
    UNSURE = "not shown to be within"
    UNMEASURED = "not measured"
    OUTSIDE = "outside"
    FAILED = "failed"


_TONES: dict[Fit, Tone] = {Fit.WITHIN: "good", Fit.OUTSIDE: "bad", Fit.FAILED: "failed"}


@dataclass(frozen=True)
class Limit:
    """A ceiling on a ratio of cost, or a floor on a share of protection."""

    metric: str
    bound: float

    @staticmethod
    def parse(text: str) -> "Limit":
        if not (found := _LIMIT.fullmatch(text)):
            raise UserError(
                f"--require '{text}' is not a limit such as 'cpu<=1.10' or 'defeated>=60%'; "
                "remember the quotes"
            )
        metric, sign, number, unit = found.groups()
        limit = Limit(metric, float(number) / (100 if unit == "%" else 1))
        if limit.is_share and (sign[0] != ">" or limit.bound > 1 or unit not in "%"):
            raise UserError(f"--require '{text}': give the least share, as in '{metric}>=60%'")
        if not limit.is_share and (sign[0] != "<" or unit == "%"):
            raise UserError(
                f"--require '{text}': give the highest ratio to {BASELINE}, as in '{metric}<=1.10'"
            )
        return limit

    @property
    def is_share(self) -> bool:
        return self.metric in list(RankBy)

    def __str__(self) -> str:
        bound = f"≥ {100 * self.bound:g}%" if self.is_share else f"≤ {self.bound:g}×"
        return f"{self.metric} {bound}"

    def figure(self, candidate: Candidate) -> Interval | None:
        if not self.is_share:
            return candidate.costs.get(self.metric)
        return candidate.defeated if self.metric == RankBy.DEFEATED else candidate.stop_rate

    def fit(self, figure: Interval | None) -> Fit:
        if figure is None:
            return Fit.UNMEASURED
        if figure.bounds is None:
            return Fit.UNSURE
        low, high = figure.bounds
        if low >= self.bound if self.is_share else high <= self.bound:
            return Fit.WITHIN
        beyond = high < self.bound if self.is_share else low > self.bound
        return Fit.OUTSIDE if beyond else Fit.UNSURE


@dataclass(frozen=True)
class _Reading:
    """An allocator's worst figure for one limit."""

    fit: Fit
    figure: Interval | None
    comparison: str


@dataclass(frozen=True)
class _Entry:
    name: str
    protection: Interval | None
    readings: dict[Limit, _Reading]
    faults: list[str]

    @property
    def fit(self) -> Fit:
        fits = (reading.fit for reading in self.readings.values())
        return Fit.FAILED if self.faults else max(fits, key=list(Fit).index)


def _reading(name: str, limit: Limit, rankings: Sequence[Ranking]) -> _Reading:
    def badness(reading: _Reading) -> tuple[int, float]:
        value = reading.figure.value if reading.figure else 0
        return list(Fit).index(reading.fit), -value if limit.is_share else value

    readings = []
    for ranking in (each for each in rankings if limit.is_share or limit.metric in each.metrics):
        figure = next((limit.figure(c) for c in ranking.candidates if c.name == name), None)
        readings.append(_Reading(limit.fit(figure), figure, ranking.name))
    return max(readings, key=badness)


def _entries(limits: Sequence[Limit], rankings: Sequence[Ranking]) -> list[_Entry]:
    """Return the allocators in the order of preference, so that the first is the one to choose."""
    candidates = [candidate for ranking in rankings for candidate in ranking.candidates]
    entries = []
    for name in dict.fromkeys(candidate.name for candidate in candidates):
        own = [candidate for candidate in candidates if candidate.name == name]
        shares = (candidate.protection for candidate in own if candidate.protection)
        protection = min(shares, key=lambda share: share.value, default=None)
        readings = {limit: _reading(name, limit, rankings) for limit in limits}
        faults = list(dict.fromkeys(fault for candidate in own for fault in candidate.faults))
        entries.append(_Entry(name, protection, readings, faults))

    def preference(entry: _Entry) -> tuple[int, float, bool]:
        share = entry.protection.value if entry.protection else -1
        # glibc wins a tie in protection, but not a tie in which none was measured.
        yields = (entry.name == BASELINE) != bool(entry.protection)
        return list(Fit).index(entry.fit), -share, yields

    return sorted(entries, key=preference)


def _check(limits: Sequence[Limit], rankings: Sequence[Ranking]) -> None:
    if not (costs := {metric for ranking in rankings for metric in ranking.metrics}):
        raise UserError("--require needs a folder of `allocbench run` that has ratios of cost")
    candidates = [candidate for ranking in rankings for candidate in ranking.candidates]
    for limit in limits:
        if not limit.is_share and limit.metric not in costs:
            raise unknown("metric", limit.metric, costs.union(RankBy))
        if limit.is_share and not any(map(limit.figure, candidates)):
            raise UserError(f"--require {limit}: add a folder of `allocbench protect` that has it")


def _conclusion(entries: list[_Entry], chosen: _Entry | None, rank_by: RankBy) -> Iterator[str]:
    within = [entry for entry in entries if entry.fit is Fit.WITHIN]
    others = [entry.name for entry in within if entry.name != BASELINE]
    if not others:
        yield f"No allocator{f' but {BASELINE}' * bool(within)} is shown to be within the limits."
    elif not within[0].protection:
        yield f"Within the limits: {', '.join(others)}."
        yield "To choose among them by protection, add a folder of `allocbench protect`."
    elif not chosen:
        yield f"No allocator within the limits is shown to protect better than {BASELINE}."
    else:
        share = protection_cell(chosen.protection).text
        yield f"Choose {chosen.name}: the best protected within the limits, with {share} {rank_by}."
        best = within[0].protection
        close = [
            e.name for e in within[1:] if e.protection and not e.protection.clearly_below(best)
        ]
        if close:
            yield f"It is not clearly ahead of {listed(close)}."
    least = within[0].protection.value if within and within[0].protection else -1
    unsure = (entry for entry in entries if entry.fit is Fit.UNSURE)
    if hopeful := [e.name for e in unsure if not e.protection or e.protection.value > least]:
        yield f"More blocks or trials may show that {listed(hopeful)} can be used too."


def _row(entry: _Entry, chosen: bool, several: bool) -> list[Cell]:
    verdict = "★ " * chosen + entry.fit
    cells = [
        Cell(entry.name),
        Cell(verdict, "; ".join(entry.faults), _TONES.get(entry.fit, "plain")),
    ]
    for limit, reading in entry.readings.items():
        cell = (protection_cell if limit.is_share else cost_cell)(reading.figure)
        where = f"in {reading.comparison}" * (several and reading.fit is not Fit.WITHIN)
        detail = " ".join(filter(None, (cell.detail, where)))
        cells.append(replace(cell, detail=detail, tone=_TONES.get(reading.fit, "plain")))
    return [*cells, protection_cell(entry.protection) if entry.protection else ABSENT]


def report(limits: Sequence[Limit], rankings: Sequence[Ranking]) -> Report:
    """The report has `failed` if the limits leave nothing to prefer to glibc."""
    _check(limits, rankings)
    rankings = [r for r in rankings if r.metrics and not r.name.startswith(WHOLE)]
    entries, rank_by = _entries(limits, rankings), rankings[0].rank_by
    first = entries[0]
    passed = first.fit is Fit.WITHIN and first.name != BASELINE
    chosen = first if passed and first.protection else None
    conclusion = list(_conclusion(entries, chosen, rank_by))
    columns = ["allocator", "verdict", *map(str, first.readings), str(rank_by)]
    rows = [_row(entry, entry is chosen, len(rankings) > 1) for entry in entries]
    table = Table("Against the limits", columns, rows, text_columns=2, name="decision")
    table.caption = conclusion
    data = [
        (e.name, str(e.fit), e is chosen, str(limit), *interval.columns(r.figure), r.comparison)
        for e in entries
        for limit, r in e.readings.items()
    ]
    warnings = list(dict.fromkeys(text for ranking in rankings for text in ranking.warnings))
    basis = dict.fromkeys(text for ranking in rankings for text in ranking.basis)
    return Report(
        title="Which allocator to choose",
        subtitle=", ".join(map(str, first.readings)),
        frame=pd.DataFrame(data, columns=_COLUMNS),
        tables=[table],
        notes=[*warnings, _RULE, *basis],
        failed=not passed,
    )
