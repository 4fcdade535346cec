"""The probes' results, from bug classes down to single sizes, as tables and heat maps."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from allocbench.analyse import rates
from allocbench.analyse.report import Cell, Figure, Table
from allocbench.plan import Sample

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.figure

_MOST_ROWS_SHOWN = 30
_LEGEND = "stopped / stopped or harmless"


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
    return Cell(text, partly, rates.tone(score.stopped, score.survived))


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
            return Cell(cell.text, "all alike" if tied and len(members) > 1 else probe, cell.tone)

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

    def figures(self) -> list[Figure]:
        width = 2.6 + 1.5 * len(self.labels)
        by_class = (width, 1.5 + 0.3 * len(self.classes))
        columns = len(self.labels) * (len(self.sizes) + 1)
        by_size = (3.4 + 0.25 * columns, 2.4 + 0.36 * len(self.class_of))
        return [
            Figure("protection", by_class, self._draw_classes),
            Figure("protection-by-size", by_size, self._draw_sizes),
        ]

    def _draw_classes(self, figure: matplotlib.figure.Figure) -> None:
        grid = [[self.class_score(name, label) for label in self.labels] for name in self.classes]
        left, right = figure.subplots(1, 2, sharey=True)
        for axes, title, field in (
            (left, "Stopped (%)", "stopped"),
            (right, "Stopped or harmless (%)", "survived"),
        ):
            _heat(axes, grid, field, self.labels, self.classes, font_size=8)
            axes.set_title(title)

    def _draw_sizes(self, figure: matplotlib.figure.Figure) -> None:
        panels = figure.subplots(2, len(self.labels), sharey=True, sharex=True, squeeze=False)
        names, probes = [size_name(size) for size in self.sizes], list(self.class_of)
        for column, label in enumerate(self.labels):
            found = [[self.batches.get((p, size, label)) for size in self.sizes] for p in probes]
            grid = [[Score.of(sample) if sample else None for sample in row] for row in found]
            for axes, field in zip(panels[:, column], ("stopped", "survived"), strict=True):
                _heat(axes, grid, field, names, probes, font_size=6)
            panels[0, column].set_title(label)
        panels[0, 0].set_ylabel("Stopped (%)")
        panels[1, 0].set_ylabel("Stopped or harmless (%)")


def _heat(
    axes: matplotlib.axes.Axes,
    grid: list[list[Score | None]],
    field: str,
    columns: list[str],
    rows: list[str],
    font_size: int,
) -> None:
    values = [[getattr(s, field) if s and s.valid else math.nan for s in row] for row in grid]
    axes.imshow(values, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for y, row in enumerate(values):
        for x, value in enumerate(row):
            blank = "×" if grid[y][x] else ""  # invalid, or not run
            text = blank if math.isnan(value) else rates.percent(value)[:-1]
            colour = "white" if value > 0.55 else "black"
            axes.text(x, y, text, ha="center", va="center", color=colour, fontsize=font_size)
    axes.set_xticks(range(len(columns)), columns, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(rows)), rows)
    axes.tick_params(length=0, labelsize=font_size + 1)
    axes.spines[:].set_visible(False)
