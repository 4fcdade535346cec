"""Arranges a run's estimates as the points and groups that charts are made of."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from allocbench.measure.cost.analysis import CostAnalysis, Estimate
from allocbench.model.allocators import BASELINE
from allocbench.model.samples import Status
from allocbench.render.bars import Group
from allocbench.render.figures import Gap, Published
from allocbench.reports.cost import tables
from allocbench.stats.interval import Interval

MOST_PANELS = 12
_NAMES = {"time": "time", "cpu": "CPU time", "memory": "peak memory", "max_rss": "max RSS"}


@dataclass(frozen=True)
class View:
    """How to show some runs."""

    width: float | None = None  # inches; by default a column if that is legible, or else a page
    allocators: Sequence[str] = ()  # those to draw, in order; by default all
    baseline: str = BASELINE
    published: Sequence[Published] = ()
    most_panels: int | None = MOST_PANELS  # further panels go into further figures

    @staticmethod
    def of(analysis: CostAnalysis) -> "View":
        return View(allocators=[analysis.baseline, *analysis.others], baseline=analysis.baseline)


def metric_name(metric: str, capital: bool = False) -> str:
    name = _NAMES.get(metric, metric)
    return name[0].upper() + name[1:] if capital and metric in _NAMES else name


def gap(status: Status) -> Gap:
    return Gap(status, failed=status.failed)


@dataclass
class Points:
    analysis: CostAnalysis
    view: View = field(default_factory=View)
    prefix: str = ""  # tells its benchmarks from another run's that have the same names

    @property
    def labels(self) -> list[str]:
        return [
            a for a in self.view.allocators or self.analysis.labels if a in self.analysis.labels
        ]

    @functools.cached_property
    def names(self) -> dict[str, str]:
        return {key: self.prefix + name for key, name in tables.row_names(self.analysis).items()}

    def value(self, key: str, label: str, metric: str) -> Interval | Gap:
        status = self.analysis.estimates[key, label, metric].status
        return self.analysis.spread(key, label, metric) or gap(status)

    def _ratio(self, own: Estimate, base: Estimate) -> Interval | Gap:
        if own.status is not Status.OK:
            return gap(own.status)
        if base.status is not Status.OK:
            return Gap(f"{self.view.baseline}: {base.status}", base.status.failed, inherited=True)
        return own.ratio or Gap("no ratio", failed=False)

    def ratio(self, key: str, label: str, metric: str) -> Interval | Gap:
        own, base = (self.analysis.shown(key, a, metric) for a in (label, self.view.baseline))
        return self._ratio(own, base)

    def keys(self, metric: str) -> list[str]:
        return [key for key, metrics in self.analysis.metrics.items() if metric in metrics]

    def groups(self, metric: str, absolute: bool) -> Iterator[tuple[Group, tuple[str, ...]]]:
        """Yield a group for each case and then for each mean, with the cases that it covers."""
        analysis, baseline = self.analysis, self.view.baseline
        others = [label for label in self.labels if label != baseline]
        for key in self.keys(metric):
            if absolute:
                bars = {label: self.value(key, label, metric) for label in self.labels}
            else:
                bars = {label: self.ratio(key, label, metric) for label in others}
            yield Group(self.names[key], bars, signs=tables.marks(analysis, key, metric)), (key,)
        for mean in analysis.means:
            if mean.metric == metric and mean.cases and not absolute:
                name = self.prefix + tables.mean_name(analysis, mean)
                if mean.dropped:
                    name += f" ({len(mean.cases)} of {len(mean.cases) + len(mean.dropped)})"
                base = mean.estimates[baseline]
                bars = {label: self._ratio(mean.estimates[label], base) for label in others}
                yield Group(name, bars, total=True), tuple(mean.cases)


def of(analyses: Sequence[CostAnalysis], view: View) -> list[Points]:
    """Prepare runs for drawing. Emulated runs are left out, because they measure the emulator.

    Two runs share a benchmark's group of bars only if they measured different allocators on the
    same work, machine and method. Otherwise each group's name starts with its run's folder.
    """
    runs = [Points(analysis, view) for analysis in analyses if not analysis.run.emulated]

    def clash(one: Points, other: Points) -> bool:
        shared = set(one.names.values()) & set(other.names.values())
        return bool(shared) and not (
            _setting(one) == _setting(other)
            and one.names == other.names
            and set(one.labels) & set(other.labels) <= {view.baseline}
        )

    stems = Counter(run.analysis.run.folder.name for run in runs)
    found = []
    for run in runs:
        folder = run.analysis.run.folder
        named = any(clash(run, other) for other in runs if other is not run)
        prefix = f"{folder.name if stems[folder.name] == 1 else folder}: "
        found.append(replace(run, prefix=prefix) if named else run)
    return found


def entitled(runs: Sequence[Points], subject: str) -> str:
    suites = dict.fromkeys(case.suite for run in runs for case in run.analysis.cases.values())
    return f"{subject[0].upper()}{subject[1:]}: {' + '.join(suites)}"


def _setting(points: Points) -> tuple[str, ...]:
    analysis, provenance = points.analysis, points.analysis.run.provenance
    work = sorted(map(analysis.fingerprint, analysis.cases))
    return (provenance.host.name, analysis.run.plan.arch, provenance.memory_method, *work)


def groups(runs: Sequence[Points], metric: str, absolute: bool = False) -> list[Group]:
    """Return the groups of bars. Each run keeps its own means, and nothing is averaged across."""
    merged: dict[tuple[str, tuple[str, ...]], Group] = {}
    unlike = len({tuple(run.analysis.cases) for run in runs if run.analysis.means}) > 1
    for run in runs:
        for group, cases in run.groups(metric, absolute):
            name = group.name
            if group.total and unlike and not run.prefix:
                name = f"{run.analysis.run.folder.name}: {name}"
            first = merged.get((name, cases), replace(group, name=name))
            signs = max(first.signs, group.signs, key=len)
            merged[name, cases] = replace(first, bars=group.bars | first.bars, signs=signs)
    found = sorted((group for group in merged.values() if group.bars), key=lambda g: g.total)
    present = dict.fromkeys(label for group in found for label in group.bars)
    order = [label for label in runs[0].view.allocators if label in present] if runs else []
    absent = dict.fromkeys(order or present, Gap("not run", failed=False))
    return [replace(group, bars=absent | group.bars) for group in found]
