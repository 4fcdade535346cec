"""A ranking as a table, and its headline findings in words."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

from allocbench.model.allocators import BASELINE
from allocbench.render.cells import ABSENT, listed, ratio_cell, share_cell, whole_percent
from allocbench.render.report import Cell, Table, Tone
from allocbench.reports.tradeoff import ranking
from allocbench.reports.tradeoff.model import Candidate, Rank, RankBy, Ranking
from allocbench.stats.interval import Interval

_STARS = {Rank.BEST: "★ ", Rank.PERHAPS: "☆ "}
_VERBS = {RankBy.DEFEATED: "defeats", RankBy.STOPPED: "stops"}
_SHARES = {RankBy.DEFEATED: "attackers defeated", RankBy.STOPPED: "probes stopped"}
_OF_A_SERVICE = {"cpu_per_request": "CPU per request", "latency_p99": "p99 latency"}
_ORIGINS = {"reimplementation": "re-implementation", "system": "the system's", "foreign": "library"}


def cost_cell(ratio: Interval | None) -> Cell:
    if ratio is None:
        return ABSENT
    if ratio == Interval(1, 1, 1):
        return Cell("1.00×", value=1)
    cell = ratio_cell(ratio)
    return Cell(cell.text, cell.detail or "no interval", value=ratio.value)


def protection_cell(share: Interval | None) -> Cell:
    return replace(share_cell(share), value=share.value, share=share.value) if share else ABSENT


def _slowest(candidate: Candidate) -> Cell:
    if candidate.slowest is None:
        return ABSENT
    ratio, benchmark = candidate.slowest
    return Cell(ratio_cell(ratio).text, benchmark, value=ratio.value)


def _classes(candidate: Candidate) -> Cell:
    shares = candidate.classes.values()
    return Cell(f"{sum(not share for share in shares)} of {len(shares)}") if shares else ABSENT


def table(ranked: Ranking) -> Table:
    beside = list(dict.fromkeys(name for s in ranked.candidates for name in s.evidence))
    columns = ["allocator", "verdict", "time", "peak memory", *_OF_A_SERVICE.values()]
    columns += [
        "defeated",
        "stopped",
        "or harmless",
        "worst time",
        f"classes never {ranked.rank_by}",
        *beside,
    ]
    rows = []
    for place, s in enumerate(ranked.candidates):
        tone: Tone = (
            "good" if s.best else "failed" if s.faults else "plain" if s.ranked else "muted"
        )
        rows.append(
            [
                Cell(s.name, _ORIGINS.get(s.origin, s.origin)),
                Cell(_STARS.get(s.verdict, "") + s.verdict, s.reason, tone, value=place),
                *(cost_cell(s.time), cost_cell(s.memory)),
                *(cost_cell(s.costs.get(metric)) for metric in _OF_A_SERVICE),
                *(
                    protection_cell(s.defeated),
                    protection_cell(s.stop_rate),
                    protection_cell(s.rate),
                ),
                *(_slowest(s), _classes(s)),
                *(s.evidence.get(name, ABSENT) for name in beside),
            ]
        )
    share = _SHARES[ranked.rank_by]
    title = f"Every allocator: cost against {BASELINE} and share of {share}, with 95% intervals"
    filled = [any(cell is not ABSENT for cell in column) for column in zip(*rows, strict=True)]
    rows = [list(compress(row, filled)) for row in rows]
    return Table(title, list(compress(columns, filled)), rows, text_columns=2, name="tradeoff")


def _first(axis: str, field: list[Candidate]) -> Candidate:
    return next(c for c in field if not any(axis in ranking.leads(rival, c) for rival in field))


def _finding(heading: str, axis: str, field: list[Candidate], everyone: list[Candidate]) -> Cell:
    """Name the best of `field` in one figure, with whatever in the table qualifies that."""
    first = _first(axis, field)
    evidence = (
        f"{_VERBS[first.rank_by].capitalize()} {protection_cell(first.protection).text}, for "
        f"{cost_cell(first.time).text} the time and {cost_cell(first.memory).text} the memory."
    )
    own = ((what, first.costs.get(metric)) for metric, what in _OF_A_SERVICE.items())
    if service := [f"{cost_cell(ratio).text} the {what}" for what, ratio in own if ratio]:
        evidence += f" It has {listed(service)}."
    if first.origin == "reimplementation":
        evidence += " A re-implementation."
    if level := [r.name for r in field if r is not first and not ranking.leads(first, r).get(axis)]:
        evidence += f" Not clearly ahead of {listed(level)}."
    if better := [c.name for c in everyone if not c.ranked and axis in ranking.leads(c, first)]:
        evidence += f" Ahead of it, but not ranked: {listed(better)}."
    return Cell(f"{heading}: {first.name}", evidence)


def _shown_share(candidate: Candidate) -> int:
    return whole_percent(candidate.protection.value) if candidate.protection else 0


def findings(ranked: Ranking) -> Iterator[Cell]:
    """Yield the page's cards. Each is chosen by the estimates that the table below it shows."""
    complete = [candidate for candidate in ranked.candidates if candidate.complete]
    field = [candidate for candidate in complete if candidate.ranked]
    if len(field) < 2:
        return
    verb = _VERBS[ranked.rank_by]
    yield _finding(f"{verb.capitalize()} the most", "protection", field, complete)
    baseline = next((candidate for candidate in field if candidate.name == BASELINE), None)
    if baseline is None:
        return
    safer = [c for c in complete if _shown_share(c) > _shown_share(baseline)]
    if not (field := [candidate for candidate in safer if candidate.ranked]):
        return
    clearly = [c for c in field if ranking.leads(c, baseline)["protection"]]
    for word, axis in (("Fastest", "time"), ("Smallest", "memory")):
        card = _finding(f"{word} that {verb} more than {BASELINE}", axis, field, safer)
        if _first(axis, field) not in clearly:
            doubt = f" That it {verb} more than {BASELINE} is within the noise."
            if clearly:
                doubt += f" The {word.lower()} that clearly does is {_first(axis, clearly).name}."
            card = replace(card, detail=card.detail + doubt)
        yield card
