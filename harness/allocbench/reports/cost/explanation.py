"""The part of a profile's report that says why one allocator is slower than another."""

from collections.abc import Iterator

from allocbench.measure.cost.breakdown import ALL_KERNEL, Breakdown
from allocbench.measure.cost.profile_analysis import ProfileAnalysis
from allocbench.model.cost import ALLOCATOR_FRAME, Spent
from allocbench.render import flames
from allocbench.render.cells import ABSENT, NOISE_MARK
from allocbench.render.report import Cell, Figure, Table, Tone
from allocbench.render.text import slug
from allocbench.reports.cost.tables import case_names
from allocbench.stats.interval import Interval

_HEADINGS: dict[str, str] = {
    Spent.ALLOCATOR: "allocator's code",
    Spent.LIBC: "libc, for it",
    Spent.KERNEL: "kernel, for it",
    Spent.PROGRAM_KERNEL: "kernel, for the program",
    ALL_KERNEL: "kernel",
    Spent.PROGRAM: "program's code",
}
_MOST_FUNCTIONS, _MOST_SHOWN, _MOST_GRAPHS = 8, 3, 12


def _points(share: float) -> str:
    return f"{100 * share:+.1f}"


def _cell(change: Interval) -> Cell:
    bounds = " to ".join(map(_points, change.bounds or ()))
    if change.bounds is None or change.holds(0):
        return Cell(
            f"{NOISE_MARK * bool(bounds)}{_points(change.value)}%", bounds, value=change.value
        )
    tone: Tone = "bad" if change.value > 0 else "good"
    return Cell(f"{_points(change.value)}%", bounds, tone, value=change.value)


class Explanation:
    def __init__(self, profile: ProfileAnalysis) -> None:
        self._baseline, names = profile.baseline, case_names(profile.cases)
        self._found = {(names[key], a): each for (key, a), each in profile.breakdowns.items()}
        self._largest = sorted(self._found, key=lambda key: -abs(self._found[key].total.value))

    def tables(self) -> list[Table]:
        """The split comes last, so that it is the table that stays on the screen."""
        functions = [self._functions(*key) for key in self._found]
        return [*functions, self._split()]

    def _split(self) -> Table:
        parts = {key: breakdown.parts() for key, breakdown in self._found.items()}
        shown = [part for part in _HEADINGS if any(part in own for own in parts.values())]
        rows = [
            [
                *(*map(Cell, key), _cell(self._found[key].total)),
                *(_cell(own[part]) if part in own else ABSENT for part in shown),
            ]
            for key, own in parts.items()
        ]
        title = f"Where the extra CPU time goes: % of {self._baseline}'s, with 95% intervals"
        columns = ["benchmark", "allocator", "in all", *map(_HEADINGS.__getitem__, shown)]
        return Table(title, columns, rows, key_columns=2, text_columns=2, name="breakdown")

    def _functions(self, case: str, label: str) -> Table:
        rows = [
            [
                *(Cell(each.name), Cell(_HEADINGS[each.spent])),
                *(Cell(f"{100 * share:.1f}%") for share in (each.baseline, each.own)),
                Cell(f"{_points(each.own - each.baseline)}%", value=each.own - each.baseline),
            ]
            for each in self._found[case, label].functions()[:_MOST_FUNCTIONS]
        ]
        return Table(
            f"Functions that differ most, {label} on {case}: % of {self._baseline}'s CPU time",
            ["function", "counted as", self._baseline, label, "difference"],
            rows,
            key_columns=2,
            text_columns=2,
            detail=(case, label) not in self._largest[:_MOST_SHOWN],
            supporting=True,
            name=f"functions {case} {label}",
        )

    def figures(self) -> list[Figure]:
        return [self._graph(*key, self._found[key]) for key in self._largest[:_MOST_GRAPHS]]

    def _graph(self, case: str, label: str, breakdown: Breakdown) -> Figure:
        new, old = breakdown.paths()
        return flames.figure(
            slug(f"flames {case} {label}"),
            flames.boxes(new, old, ALLOCATOR_FRAME),
            f"CPU time under {label}, as a share of that under {self._baseline}",
            f"Flame graph of {label} against {self._baseline}: {case}",
            f"Each box is a function, above its caller. Red took longer than under "
            f"{self._baseline} and blue less long. "
            f"The functions above {ALLOCATOR_FRAME} have its colour."
            + " The kernel is not shown."
            * (not breakdown.own.stacks.sees_kernel),
        )

    def notes(self) -> Iterator[str]:
        if not self._found:
            return
        yield (
            "The program's code is slower where an allocator's layout costs it cache misses, and "
            "the kernel's work for the program is mostly page faults. The intervals cover the "
            "timed ratio and chance in one sampled run. "
            f"{NOISE_MARK} marks a difference inside the noise."
        )
        if not all(each.own.stacks.sees_kernel for each in self._found.values()):
            yield (
                "perf may not look into the kernel here, so its time is not divided. Run as root, "
                "or set kernel.perf_event_paranoid to 1."
            )
        if len(self._found) > _MOST_GRAPHS:
            yield f"The {_MOST_GRAPHS} largest differences get flame graphs; choose others with -b."
