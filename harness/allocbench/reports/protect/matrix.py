"""The probes' results as tables and figures, from whole bug classes down to single sizes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from allocbench.measure.protect.analysis import ProbeBatch, score, scores
from allocbench.measure.trials.analysis import Score
from allocbench.model.trials import Outcome
from allocbench.render import grid
from allocbench.render.cells import ABSENT, percent, share_cell, size_name
from allocbench.render.figures import Gap
from allocbench.render.report import Cell, Figure, Table
from allocbench.reports.common import protection_tone

_MOST_ROWS_SHOWN = 30
_LEGEND = "stopped / stopped or harmless"
# Each figure's name, its title, and what one of its cells covers.
_FIGURES = {
    "class": ("protection", "Protection by bug class", "the trials of a class's probes"),
    "probe": ("protection-by-probe", "Protection by probe", "a probe's trials at all sizes"),
    "size": ("protection-by-size", "Protection by probe and size", "the trials at one size"),
}
LEVELS = tuple(_FIGURES)


def _cell(found: Score | None) -> Cell:
    if found is None:
        return ABSENT
    if found.invalid == found.batches:
        return share_cell(None)
    stopped, survived = found.stop_rate.value, found.rate.value
    text = f"{percent(stopped)} / {percent(survived):>4}"
    partly = "partly invalid" if found.invalid else ""
    return Cell(text, partly, protection_tone(stopped, survived), value=stopped, share=stopped)


def _shares(found: Score | None) -> grid.Shares | Gap:
    if found is None:
        return Gap("not run", failed=False)
    if found.invalid == found.batches:
        return Gap("invalid")
    return grid.Shares(found.stop_rate.value, found.rate.value, partial=bool(found.invalid))


class Matrix:
    def __init__(self, batches: Sequence[ProbeBatch], labels: Sequence[str]) -> None:
        self._batches, self._labels = batches, labels
        self._class_of = {batch.job.case: batch.case.group for batch in batches}
        self._classes = list(dict.fromkeys(self._class_of.values()))
        self._by_class = scores(batches, lambda batch: batch.case.group)
        self._by_probe = scores(batches, lambda batch: batch.job.case)

    def tables(self) -> list[Table]:
        """The coarsest table comes last, so that it is the one that stays on the screen."""
        return [
            self._sizes_table(),
            self._table("Protection by probe", "probe", self._class_of, self._probe_cell),
            self._table("Worst probe of each class", "bug class", self._classes, self._worst_cell),
            self._table("Protection by bug class", "bug class", self._classes, self._class_cell),
        ]

    def _table(
        self, title: str, heading: str, names: Iterable[str], cell: Callable[[str, str], Cell]
    ) -> Table:
        rows = [[Cell(name), *(cell(name, label) for label in self._labels)] for name in names]
        return Table(f"{title}: {_LEGEND}", [heading, *self._labels], rows)

    def _class_cell(self, bug_class: str, label: str) -> Cell:
        return _cell(self._by_class.get((bug_class, label)))

    def _probe_cell(self, probe: str, label: str) -> Cell:
        return _cell(self._by_probe.get((probe, label)))

    def _worst_cell(self, bug_class: str, label: str) -> Cell:
        members = {
            probe: (found.rate.value, found.stop_rate.value, -found.invalid)
            for probe, group in self._class_of.items()
            if group == bug_class and (found := self._by_probe.get((probe, label)))
        }
        if not members:
            return ABSENT
        worst = min(members, key=lambda probe: members[probe][:2])
        alike = len(members) > 1 and len(set(members.values())) == 1
        return replace(self._probe_cell(worst, label), detail="all alike" if alike else worst)

    def _sizes_table(self) -> Table:
        rows = [
            [
                *(Cell(b.job.case), Cell(size_name(b.job.spec.size or 0)), Cell(b.allocator)),
                *(share_cell(b.stop_rate), share_cell(b.rate)),
                *(Cell(str(b.counts[outcome])) for outcome in Outcome),
                Cell(str(b.counts.late)),
            ]
            for b in self._batches
        ]
        return Table(
            "Each probe and size, with 95% intervals",
            ["probe", "size", "allocator", "stopped", "or harmless", *Outcome, "late"],
            rows,
            key_columns=3,
            text_columns=3,
            detail=len(rows) > _MOST_ROWS_SHOWN,
        )

    def figure(self, by: str, width: float | None = None) -> Figure:
        """Draw a row for each bug class or for each probe. By size, each cell is split further."""
        batches = {(b.job.case, b.job.spec.size, b.allocator): b for b in self._batches}
        sizes = sorted({size for _, size, _ in batches if size}) if by == "size" else []

        def cells(name: str, label: str) -> list[Score | None]:
            if not sizes:
                return [(self._by_class if by == "class" else self._by_probe).get((name, label))]
            found = (batches.get((name, size, label)) for size in sizes)
            return [score([batch]) if batch else None for batch in found]

        sections = dict.fromkeys(self._classes, "") if by == "class" else self._class_of
        rows = [
            grid.Row(name, [_shares(s) for a in self._labels for s in cells(name, a)], section)
            for name, section in sections.items()
        ]
        name, title, covers = _FIGURES[by]
        caption = f"Each cell divides {covers}, and a number is the percentage stopped."
        if any(isinstance(c, grid.Shares) and c.partial for row in rows for c in row.cells):
            caption += " † Some batches had no valid trial, and count as no protection."
        if len({frozenset(key[:2] for key in batches if key[2] == a) for a in self._labels}) > 1:
            caption += " The allocators did not all run the same probes and sizes."
        subcolumns = [size_name(size) for size in sizes] or [""]
        return grid.figure(name, rows, self._labels, width, title, caption, subcolumns)
