"""A comparison in words and as a table."""

from collections.abc import Iterator
from itertools import compress

from allocbench.allocators.catalogue import BASELINE
from allocbench.analyse import rates, stats
from allocbench.kinds.run import tables
from allocbench.kinds.run.summary import Estimate
from allocbench.render.report import Cell, Table, Tone
from allocbench.tradeoffs import ranking
from allocbench.tradeoffs.model import Comparison, Span, Standing

_ABSENT = Cell("–", tone="muted")
_STARS = {ranking.BEST: "★ ", ranking.PERHAPS: "☆ "}
_ORIGINS = {"reimplementation": "re-implementation", "system": "the system's", "foreign": "library"}


def _cost(span: Span | None) -> Cell:
    if span is None:
        return _ABSENT
    if span == Span(1, 1, 1):
        return Cell("1.00×", value=1)
    ratio = stats.Ratio(span.value, span.low, span.high, 0)
    cell = tables.relative(Estimate("ok", ratio=ratio), "")
    return Cell(cell.text, cell.detail or "no interval", value=span.value)


def _share(span: Span | None) -> Cell:
    if span is None or span.low is None or span.high is None:
        return _ABSENT
    cell = rates.cell(rates.Rate(span.value, span.low, span.high))
    return Cell(cell.text, cell.detail, value=span.value, share=span.value)


def _slowest(standing: Standing) -> Cell:
    if standing.slowest is None:
        return _ABSENT
    ratio, benchmark = standing.slowest
    return Cell(f"{tables.factor(ratio)}×", benchmark, value=ratio)


def _classes(standing: Standing) -> Cell:
    shares = standing.classes.values()
    return Cell(f"{sum(not share for share in shares)} of {len(shares)}") if shares else _ABSENT


def table(comparison: Comparison) -> Table:
    beside = list(dict.fromkeys(name for s in comparison.standings for name in s.evidence))
    columns = ["allocator", "verdict", "time", "peak memory", "stopped", "or harmless"]
    columns += ["worst time", "classes never stopped", *beside]
    rows = []
    for place, s in enumerate(comparison.standings):
        tone: Tone = (
            "good" if s.best else "failed" if s.faults else "plain" if s.ranked else "muted"
        )
        rows.append(
            [
                Cell(s.name, _ORIGINS.get(s.origin, s.origin)),
                Cell(_STARS.get(s.verdict, "") + s.verdict, s.reason, tone, value=place),
                *(_cost(s.time), _cost(s.memory), _share(s.stop_rate), _share(s.rate)),
                *(_slowest(s), _classes(s)),
                *(s.evidence.get(name, _ABSENT) for name in beside),
            ]
        )
    title = (
        f"Every allocator: cost against {BASELINE} and share of probes stopped, with 95% intervals"
    )
    filled = [any(cell is not _ABSENT for cell in column) for column in zip(*rows, strict=True)]
    rows = [list(compress(row, filled)) for row in rows]
    return Table(title, list(compress(columns, filled)), rows, text_columns=2)


def _finding(heading: str, axis: str, field: list[Standing]) -> Cell:
    first = next(s for s in field if not any(axis in ranking.leads(rival, s) for rival in field))
    level = [r.name for r in field if r is not first and not ranking.leads(first, r).get(axis)]
    evidence = (
        f"Stops {_share(first.stop_rate).text}, for {_cost(first.time).text} the time and "
        f"{_cost(first.memory).text} the memory."
    )
    if first.origin == "reimplementation":
        evidence += " A re-implementation."
    if level:
        evidence += f" Not clearly ahead of {ranking.listed(level)}."
    return Cell(f"{heading}: {first.name}", evidence)


def findings(comparison: Comparison) -> Iterator[Cell]:
    """The cheapest are picked among those that clearly stop more than the baseline."""
    field = [standing for standing in comparison.standings if standing.ranked]
    if len(field) < 2:
        return
    yield _finding("Stops the most", "protection", field)
    for baseline in (standing for standing in field if standing.name == BASELINE):
        if safer := [s for s in field if ranking.leads(s, baseline).get("protection")]:
            yield _finding(f"Fastest that stops more than {BASELINE}", "time", safer)
            yield _finding(f"Smallest that stops more than {BASELINE}", "memory", safer)
