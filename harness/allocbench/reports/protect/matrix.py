"""The probes' or the attackers' results, from whole bug classes down to single sizes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from allocbench.measure.protect.analysis import ProbeBatch, score, scores
from allocbench.measure.trials.analysis import Score
from allocbench.model.protect import Part
from allocbench.model.trials import STOPPED, SURVIVED, Outcome
from allocbench.render import grid
from allocbench.render.cells import ABSENT, percent, share_cell, size_name
from allocbench.render.figures import Gap
from allocbench.render.report import Cell, Figure, Table
from allocbench.reports.common import protection_tone

_MOST_ROWS_SHOWN = 30
LEVELS = ("class", "probe", "size")


@dataclass(frozen=True)
class _Wording:
    stem: str  # of the figures' files
    title: str
    legend: str
    case: str
    worst: str
    number: str  # what the number in a figure's cell is
    survived: str  # the heading of the share that was stopped or harmless


_WORDINGS = {
    Part.PROBES: _Wording(
        stem="protection",
        title="Protection",
        legend="stopped / stopped or harmless",
        case="probe",
        worst="Worst probe",
        number="stopped",
        survived="or harmless",
    ),
    Part.PERSISTENT: _Wording(
        stem="defeated",
        title="Persistent attackers",
        legend="defeated",
        case="attacker",
        worst="Strongest attacker",
        number="defeated: stopped, or harmless until the budget was spent",
        survived="defeated",
    ),
}


def _partly(*found: Score | None) -> str:
    return "partly invalid" * any(each.invalid for each in found if each)


def _void(found: Score) -> bool:
    return found.invalid == found.batches


def _probe_cell(found: Score | None) -> Cell:
    if found is None:
        return ABSENT
    if _void(found):
        return share_cell(None)
    stopped, survived = found.stop_rate.value, found.rate.value
    text = f"{percent(stopped)} / {percent(survived):>4}"
    tone = protection_tone(stopped, survived)
    return Cell(text, _partly(found), tone, value=stopped, share=stopped)


def single_cell(found: Score | None, outcomes: Sequence[Outcome]) -> Cell:
    """Return a cell with one share, that of these outcomes."""
    if found is None:
        return ABSENT
    if _void(found):
        return share_cell(None)
    share = found.share(outcomes).value
    return Cell(percent(share), _partly(found), protection_tone(share, share), share, share)


def _headline_cell(attackers: Score | None, probes: Score | None) -> Cell:
    defeated, stopped = single_cell(attackers, SURVIVED), single_cell(probes, STOPPED)
    text = f"{defeated.text} / {stopped.text:>4}"
    return replace(defeated, text=text, detail=defeated.detail or stopped.detail)


class Matrix:
    """Takes the batches of one part: the probes, or the persistent attackers."""

    def __init__(
        self, batches: Sequence[ProbeBatch], labels: Sequence[str], part: Part = Part.PROBES
    ) -> None:
        self._batches, self._labels = batches, labels
        self._persistent, self._words = part is Part.PERSISTENT, _WORDINGS[part]
        self._class_of = {batch.job.case: batch.case.group for batch in batches}
        self._classes = list(dict.fromkeys(self._class_of.values()))
        self._by_class = scores(batches, lambda batch: batch.case.group)
        self._by_probe = scores(batches, lambda batch: batch.job.case)

    def tables(self) -> list[Table]:
        """The coarsest table comes last, so that it is the one that stays on the screen."""
        words = self._words
        found = [
            self._sizes_table(),
            self._table(f"{words.title} by {words.case}", words.case, self._class_of, self._one),
            self._table(f"{words.worst} of each class", "bug class", self._classes, self._worst),
        ]
        if self._persistent:  # their table by class is the headline
            return found
        by_class = self._table(f"{words.title} by bug class", "bug class", self._classes, self._all)
        return [*found, by_class]

    def headline(self, probes: Sequence[ProbeBatch]) -> Table:
        """Set the share of attackers defeated beside the share of these probes stopped."""
        stopped = scores(probes, lambda batch: batch.case.group)
        rows = [
            [
                Cell(name),
                *(
                    _headline_cell(self._by_class.get((name, a)), stopped.get((name, a)))
                    for a in self._labels
                ),
            ]
            for name in dict.fromkeys([*self._classes, *(name for name, _ in stopped)])
        ]
        totals = [scores(batches, lambda _: "") for batches in (self._batches, probes)]
        means = [_headline_cell(*(each.get(("", a)) for each in totals)) for a in self._labels]
        return Table(
            "What it withstands: persistent attackers defeated / single bugs stopped",
            ["bug class", *self._labels],
            rows,
            footer=[[Cell("mean"), *means]] * (len(rows) > 1),
            name="defeated",
        )

    def _table(
        self, title: str, heading: str, names: Iterable[str], cell: Callable[[str, str], Cell]
    ) -> Table:
        rows = [[Cell(name), *(cell(name, label) for label in self._labels)] for name in names]
        return Table(f"{title}: {self._words.legend}", [heading, *self._labels], rows)

    def _cell(self, found: Score | None) -> Cell:
        return single_cell(found, SURVIVED) if self._persistent else _probe_cell(found)

    def _all(self, bug_class: str, label: str) -> Cell:
        return self._cell(self._by_class.get((bug_class, label)))

    def _one(self, probe: str, label: str) -> Cell:
        return self._cell(self._by_probe.get((probe, label)))

    def _worst(self, bug_class: str, label: str) -> Cell:
        members = {
            probe: (found.rate.value, self._headline_share(found), -found.invalid)
            for probe, group in self._class_of.items()
            if group == bug_class and (found := self._by_probe.get((probe, label)))
        }
        if not members:
            return ABSENT
        worst = min(members, key=lambda probe: members[probe][:2])
        alike = len(members) > 1 and len(set(members.values())) == 1
        detail = "all alike" if alike else worst.removeprefix("persistent_")
        return replace(self._one(worst, label), detail=detail)

    def _headline_share(self, found: Score) -> float:
        return (found.rate if self._persistent else found.stop_rate).value

    def _shares(self, found: Score | None) -> grid.Shares | Gap:
        if found is None:
            return Gap("not run", failed=False)
        if _void(found):
            return Gap("invalid")
        shares = found.stop_rate.value, found.rate.value
        return grid.Shares(*shares, self._headline_share(found), partial=bool(found.invalid))

    def _sizes_table(self) -> Table:
        words = self._words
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
            f"Each {words.case} and size, with 95% intervals",
            [words.case, "size", "allocator", "stopped", words.survived, *Outcome, "late"],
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
            grid.Row(
                name.removeprefix("persistent_"),
                [self._shares(s) for a in self._labels for s in cells(name, a)],
                section,
            )
            for name, section in sections.items()
        ]
        words, case = self._words, self._words.case
        suffix, level, covers = {
            "class": ("", "bug class", f"the trials of a class's {case}s"),
            "probe": (f"-by-{case}", case, f"one {case}'s trials at all sizes"),
            "size": ("-by-size", f"{case} and size", "the trials at one size"),
        }[by]
        caption = f"Each cell divides {covers}. Any number in it is the percentage {words.number}."
        if any(isinstance(c, grid.Shares) and c.partial for row in rows for c in row.cells):
            caption += " † Some batches had no valid trial, and count as no protection."
        if len({frozenset(key[:2] for key in batches if key[2] == a) for a in self._labels}) > 1:
            caption += f" The allocators did not all run the same {case}s and sizes."
        subcolumns = [size_name(size) for size in sizes] or [""]
        name, title = words.stem + suffix, f"{words.title} by {level}"
        return grid.figure(name, rows, self._labels, width, title, caption, subcolumns)
