"""The probes' results, from bug classes down to single sizes, as tables and figures."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from allocbench.analyse import rates
from allocbench.plan import Sample
from allocbench.render import grid
from allocbench.render.figures import Gap
from allocbench.render.report import Cell, Figure, Table

_MOST_ROWS_SHOWN = 30
_LEGEND = "stopped / stopped or harmless"
# Each figure's name, its title, and what one of its cells covers.
_FIGURES = {
    "class": ("protection", "Protection by bug class", "the trials of a class's probes"),
    "probe": ("protection-by-probe", "Protection by probe", "a probe's trials at all sizes"),
    "size": ("protection-by-size", "Protection by probe and size", "the trials at one size"),
}
LEVELS = tuple(_FIGURES)


@dataclass(frozen=True)
class Score:
    """An equal-weight mean. A batch with no valid trial counts as no protection."""

    stopped: float
    survived: float
    valid: float  # the share of batches that had a valid trial

    @staticmethod
    def of(sample: Sample) -> Score:
        stopped, survived = rates.stop_rate(sample["metrics"]), rates.rate(sample["metrics"])
        return Score(stopped.value, survived.value, 1) if stopped and survived else Score(0, 0, 0)

    @staticmethod
    def mean(scores: Sequence[Score]) -> Score:
        fields = zip(*((s.stopped, s.survived, s.valid) for s in scores), strict=True)
        return Score(*map(statistics.fmean, fields))


def _cell(score: Score | None) -> Cell:
    if score is None:
        return Cell("–", tone="muted")
    if not score.valid:
        return Cell("invalid", tone="failed")
    text = f"{rates.percent(score.stopped)} / {rates.percent(score.survived):>4}"
    partly = "partly invalid" if score.valid < 1 else ""
    tone = rates.tone(score.stopped, score.survived)
    return Cell(text, partly, tone, value=score.stopped, share=score.stopped)


def size_name(size: int) -> str:
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


class Matrix:
    def __init__(self, samples: list[Sample], labels: list[str]) -> None:
        self.labels = labels
        self.batches = {(s["case"], s["size"], s["allocator"]): s for s in samples}
        self.sizes = sorted({sample["size"] for sample in samples})
        self.class_of = {sample["case"]: sample["group"] for sample in samples}
        self.classes = list(dict.fromkeys(self.class_of.values()))
        by_probe = defaultdict(list)
        for sample in samples:
            by_probe[sample["case"], sample["allocator"]].append(Score.of(sample))
        self.probes = {key: Score.mean(scores) for key, scores in by_probe.items()}

    def members(self, bug_class: str, label: str) -> dict[str, Score]:
        return {
            probe: self.probes[probe, label]
            for probe, group in self.class_of.items()
            if group == bug_class and (probe, label) in self.probes
        }

    def class_score(self, bug_class: str, label: str) -> Score | None:
        scores = list(self.members(bug_class, label).values())
        return Score.mean(scores) if scores else None

    def tables(self) -> list[Table]:
        """From the finest to the coarsest, which is then what stays on the screen."""
        return [self._by_size(), self._by_probe(), self._worst(), self._by_class()]

    def _by_class(self) -> Table:
        rows = [
            [Cell(name), *(_cell(self.class_score(name, label)) for label in self.labels)]
            for name in self.classes
        ]
        return Table(f"Protection by bug class: {_LEGEND}", ["bug class", *self.labels], rows)

    def _worst(self) -> Table:
        def worst(bug_class: str, label: str) -> Cell:
            members = self.members(bug_class, label)
            if not members:
                return _cell(None)
            probe = min(members, key=lambda name: (members[name].survived, members[name].stopped))
            cell, tied = _cell(members[probe]), len(set(members.values())) == 1
            return replace(cell, detail="all alike" if tied and len(members) > 1 else probe)

        rows = [[Cell(c), *(worst(c, label) for label in self.labels)] for c in self.classes]
        return Table(f"Worst probe of each class: {_LEGEND}", ["bug class", *self.labels], rows)

    def _by_probe(self) -> Table:
        rows = [
            [Cell(probe), *(_cell(self.probes.get((probe, label))) for label in self.labels)]
            for probe in self.class_of
        ]
        return Table(f"Protection by probe: {_LEGEND}", ["probe", *self.labels], rows)

    def _by_size(self) -> Table:
        rows = []
        for (probe, size, label), sample in self.batches.items():
            counts = sample["metrics"]
            rows.append(
                [
                    *(Cell(probe), Cell(size_name(size)), Cell(label)),
                    *(rates.cell(rates.stop_rate(counts)), rates.cell(rates.rate(counts))),
                    *(Cell(str(counts[name])) for name in (*rates.COUNTS[1:], "late")),
                ]
            )
        columns = ["probe", "size", "allocator", "stopped", "or harmless", *rates.COUNTS[1:]]
        title = "Each probe and size, with 95% intervals"
        return Table(
            title,
            [*columns, "late"],
            rows,
            key_columns=3,
            text_columns=3,
            detail=len(rows) > _MOST_ROWS_SHOWN,
        )

    def figure(self, by: str, width: float | None = None) -> Figure:
        """A row for each bug class, or for each probe, or for each probe with its sizes apart."""
        sizes = self.sizes if by == "size" else []

        def cells(name: str, label: str) -> list[Score | None]:
            if by == "class":
                return [self.class_score(name, label)]
            found = [self.batches.get((name, size, label)) for size in sizes]
            return [Score.of(s) if s else None for s in found] or [self.probes.get((name, label))]

        sections = dict.fromkeys(self.classes, "") if by == "class" else self.class_of
        rows = [
            grid.Row(name, [_shares(s) for a in self.labels for s in cells(name, a)], section)
            for name, section in sections.items()
        ]
        name, title, covers = _FIGURES[by]
        caption = f"Each cell divides {covers}, and a number is the percentage stopped."
        if any(isinstance(c, grid.Shares) and c.partial for row in rows for c in row.cells):
            caption += " † Some batches had no valid trial, and count as no protection."
        if (
            len({frozenset(key[:2] for key in self.batches if key[2] == a) for a in self.labels})
            > 1
        ):
            caption += " The allocators did not all run the same probes and sizes."
        subcolumns = [size_name(size) for size in sizes] or [""]
        return grid.figure(name, rows, self.labels, width, title, caption, subcolumns)


def _shares(score: Score | None) -> grid.Shares | Gap:
    if score is None or not score.valid:
        return Gap("invalid") if score else Gap("not run", failed=False)
    return grid.Shares(score.stopped, score.survived, partial=score.valid < 1)
