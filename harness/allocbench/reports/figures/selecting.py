"""Turns the arguments that every figure takes into the runs that it shows."""

import fnmatch
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from allocbench import store
from allocbench.base.errors import UserError, unknown
from allocbench.measure.cost.analysis import CostAnalysis
from allocbench.measure.trials.analysis import AnyBatch
from allocbench.model.allocators import BASELINE
from allocbench.model.cost import CONTROL
from allocbench.model.plan import Kind
from allocbench.model.protect import MODEL_LABEL
from allocbench.model.runs import AnyRun
from allocbench.render.figures import COLUMN, PAGE, Published
from allocbench.reports.cost import points
from allocbench.reports.cost.tables import case_names
from allocbench.store.reading import HEADER

Results = str | PathLike[str] | Iterable[str | PathLike[str]]
Names = str | Iterable[str] | None
Width = str | float | None

_WIDTHS = {"column": COLUMN, "page": PAGE}
_NARROWEST, _WIDEST = 2, 30


class NoData(UserError):
    """The results are sound, and hold nothing for this figure."""


def as_list(names: Names) -> list[str]:
    return list(dict.fromkeys([names] if isinstance(names, str) else names or ()))


def inches(width: Width) -> float | None:
    if width is None:
        return None
    try:
        value = float(_WIDTHS.get(str(width), width))
    except ValueError:
        value = math.nan
    if not _NARROWEST <= value <= _WIDEST:
        raise UserError(
            f"a width is column, page, or {_NARROWEST} to {_WIDEST} inches, not '{width}'"
        )
    return value


def read(folders: Results, emulated_ratios: bool = False) -> list[AnyRun]:
    """Read result folders. A folder that holds result folders stands for all of them."""
    found = []
    for folder in map(Path, [folders] if isinstance(folders, str | PathLike) else folders):
        inside = [] if (folder / HEADER).exists() else sorted(folder.glob(f"*/{HEADER}"))
        found += [header.parent for header in inside] or [folder]
    return store.read_runs(found, emulated_ratios)


def _aliases(run: AnyRun) -> dict[str, set[str]]:
    """Return the names by which each case can be picked."""
    if run.plan.kind in (Kind.RUN, Kind.PROFILE):
        shown = case_names(run.plan.cases)
        return {
            key: {c.benchmark, c.suite, f"{c.suite}/{c.benchmark}", shown[key]}
            for key, c in run.plan.cases.items()
        }
    if run.plan.kind is Kind.PROTECT:
        return {
            key: {key, key.removeprefix("game_"), case.group, case.group.replace(" ", "-")}
            for key, case in run.plan.cases.items()
        }
    return {key: {key} for key in run.plan.cases}


def _matches(pattern: str, names: Collection[str]) -> bool:
    return pattern in names or bool(fnmatch.filter(names, pattern))


@dataclass(frozen=True)
class Scope:
    """Runs, and the benchmarks and allocators to show of them. Empty lists stand for all."""

    runs: Sequence[AnyRun]
    benchmarks: list[str]
    allocators: list[str]
    width: float | None
    baseline: str = BASELINE

    def check(self) -> None:
        labels = {label for run in self.runs for label in run.plan.labels}
        for label in (*self.allocators, self.baseline):
            if label not in labels:
                raise unknown("allocator", label, labels)
        names = {name for run in self.runs for each in _aliases(run).values() for name in each}
        for pattern in self.benchmarks:
            if not _matches(pattern, names):
                raise unknown("benchmark", pattern, names)

    def renamed(self, names: Mapping[str, str]) -> "Scope":
        """Show allocators under other names than their labels."""
        labels = {label for run in self.runs for label in run.plan.labels}
        for label in names:
            if label not in labels:
                raise unknown("allocator", label, labels)
            if label in (BASELINE, CONTROL, MODEL_LABEL):
                raise UserError(f"--name: {label} is allocbench's own label, and keeps its name")
        for name, count in Counter(names.get(label, label) for label in labels).items():
            if count > 1:
                raise UserError(f"--name would give two allocators the name '{name}'")
        return replace(
            self,
            runs=[run.relabelled(names) if names else run for run in self.runs],
            allocators=[names.get(label, label) for label in self.allocators],
            baseline=names.get(self.baseline, self.baseline),
        )

    def narrowed(self) -> list[AnyRun]:
        """Return the runs that have any of what is selected, cut down to it."""
        found = []
        for run in self.runs:
            labels, aliases = self.allocators or run.plan.labels, _aliases(run)
            if run.plan.kind in (Kind.RUN, Kind.PROFILE):  # ratios need their baselines
                labels = [BASELINE, self.baseline, *labels] if self.allocators else labels
            patterns = self.benchmarks or ["*"]
            keys = [
                key for pattern in patterns for key in aliases if _matches(pattern, aliases[key])
            ]
            run = run.narrowed(keys, labels)
            wanted = set(self.allocators) - {BASELINE, self.baseline} or set(run.plan.labels)
            if run.plan.cases and wanted.intersection(run.plan.labels):
                found.append(run)
        return found

    def costs(
        self, published: Iterable[Published] = (), most_panels: int | None = None
    ) -> list[points.Points]:
        view = points.View(self.width, self.allocators, self.baseline, [*published], most_panels)
        runs = [run for run in self.narrowed() if self.baseline in run.plan.labels]
        return points.of([CostAnalysis(run, self.baseline) for run in runs], view)

    def labels(self, batches: Sequence[AnyBatch]) -> list[str]:
        """Return the names of the batches' allocators, in the order in which they were selected."""
        present = {batch.allocator: batch.job.allocator for batch in batches}
        chosen = [name for label in self.allocators for name in present if present[name] == label]
        return chosen or list(present)


def select(
    kind: Kind,
    folders: Results,
    benchmarks: Names,
    allocators: Names,
    width: Width,
    baseline: str = BASELINE,
) -> Scope:
    command = "cve replay" if kind is Kind.CVE else kind
    runs = [run for run in read(folders) if run.plan.kind is kind]
    if not runs:
        raise NoData(f"none of these folders is from `allocbench {command}`; add one")
    if kind is Kind.RUN and all(run.emulated for run in runs):
        raise NoData("these runs were emulated, so they are no measure of cost")
    scope = Scope(runs, as_list(benchmarks), as_list(allocators), inches(width), baseline)
    scope.check()
    return scope


def check_metrics(runs: Sequence[points.Points], metrics: Iterable[str]) -> None:
    known = {name for run in runs for each in run.analysis.metrics.values() for name in each}
    for metric in metrics:
        if known and metric not in known:
            raise NoData(str(unknown("metric", metric, known)))
