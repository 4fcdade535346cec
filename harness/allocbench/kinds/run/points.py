"""A run's estimates as the points and groups that figures are made of."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from allocbench.allocators.catalogue import BASELINE
from allocbench.analyse import stats
from allocbench.kinds.run import tables
from allocbench.kinds.run.summary import PENDING, Estimate, Summary
from allocbench.render.bars import Group
from allocbench.render.figures import Gap, Point, Published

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


def metric_name(metric: str, capital: bool = False) -> str:
    name = _NAMES.get(metric, metric)
    return name[0].upper() + name[1:] if capital and metric in _NAMES else name


def gap(status: str) -> Gap:
    return Gap(status, failed=status not in (PENDING, "unavailable"))


@dataclass
class Points:
    summary: Summary
    view: View = field(default_factory=View)
    prefix: str = ""  # tells it from another run with the same benchmarks

    @property
    def labels(self) -> list[str]:
        return [a for a in self.view.allocators or self.summary.labels if a in self.summary.labels]

    @functools.cached_property
    def names(self) -> dict[str, str]:
        return {key: self.prefix + name for key, name in tables.row_names(self.summary).items()}

    @functools.cached_property
    def _samples(self) -> dict[tuple[str, str], list[dict[str, float]]]:
        found = defaultdict(list)
        for sample in self.summary.samples:
            found[sample["case"], sample["allocator"]].append(sample.get("metrics", {}))
        return found

    def _interval(self, logs: Sequence[float]) -> stats.Ratio | None:
        return stats.ratio(logs, self.summary.nominal(stats.CONFIDENCE))

    def value(self, key: str, label: str, metric: str) -> Point | Gap:
        """In the metric's unit. Its interval is over blocks, and so includes their drift."""
        estimate = self.summary.estimates[key, label, metric]
        if estimate.value is None:
            return gap(estimate.status)
        values = [each[metric] for each in self._samples[key, label] if metric in each]
        spread = self._interval([math.log(v) for v in values]) if min(values) > 0 else None
        return Point(estimate.value, spread.low, spread.high) if spread else Point(estimate.value)

    def _against(self, own: Estimate, base: Estimate | None) -> Point | Gap:
        """Two ratios to glibc in the same block give the ratio between their allocators."""
        if own.status != "ok":
            return gap(own.status)
        if base is None or base.status != "ok":
            status = base.status if base else "unavailable"
            return Gap(f"{self.view.baseline}: {status}", gap(status).failed, inherited=True)
        found = self._interval([v - base.logs[b] for b, v in own.logs.items() if b in base.logs])
        return Point(found.value, found.low, found.high) if found else Gap("no ratio", failed=False)

    def ratio(self, key: str, label: str, metric: str) -> Point | Gap:
        summary, baseline = self.summary, self.view.baseline
        base = summary.shown(key, baseline, metric) if baseline in summary.labels else None
        return self._against(summary.shown(key, label, metric), base)

    def keys(self, metric: str) -> list[str]:
        return [key for key, metrics in self.summary.metrics.items() if metric in metrics]

    def groups(self, metric: str, absolute: bool) -> Iterator[tuple[Group, tuple[str, ...]]]:
        """Each case and then each mean, with the cases that it covers."""
        summary, baseline = self.summary, self.view.baseline
        others = [label for label in self.labels if label != baseline]
        for key in self.keys(metric):
            if absolute:
                bars = {label: self.value(key, label, metric) for label in self.labels}
            else:
                bars = {label: self.ratio(key, label, metric) for label in others}
            mark = tables.START_UP_MARK * tables.is_start_up(summary, key, metric)
            yield Group(self.names[key] + mark, bars), (key,)
        for mean in summary.means:
            if mean.metric == metric and mean.cases and not absolute:
                name = self.prefix + tables.mean_name(summary, mean)
                if mean.dropped:
                    name += f" ({len(mean.cases)} of {len(mean.cases) + len(mean.dropped)})"
                base = mean.estimates.get(baseline)
                bars = {label: self._against(mean.estimates[label], base) for label in others}
                yield Group(name, bars, total=True), tuple(mean.cases)


def of(summaries: Sequence[Summary], view: View) -> list[Points]:
    """Emulated runs are left out: they measure the emulator.

    Runs that share a benchmark's name are named after their folders, unless they can share its
    group: they measured other allocators, on the same machine and in the same way.
    """
    runs = [Points(summary, view) for summary in summaries if not summary.run.emulated]

    def clash(one: Points, other: Points) -> bool:
        shared = set(one.names.values()) & set(other.names.values())
        return bool(shared) and not (
            _setting(one) == _setting(other)
            and one.names == other.names
            and set(one.labels) & set(other.labels) <= {view.baseline}
        )

    stems = Counter(run.summary.run.folder.name for run in runs)
    found = []
    for run in runs:
        folder = run.summary.run.folder
        named = any(clash(run, other) for other in runs if other is not run)
        prefix = f"{folder.name if stems[folder.name] == 1 else folder}: "
        found.append(replace(run, prefix=prefix) if named else run)
    return found


def entitled(runs: Sequence[Points], subject: str) -> str:
    suites = dict.fromkeys(case.suite for run in runs for case in run.summary.cases.values())
    return f"{subject[0].upper()}{subject[1:]}: {' + '.join(suites)}"


def _setting(points: Points) -> tuple[str, ...]:
    run = points.summary.run
    return (run.provenance["host"]["name"], run.plan.arch, run.provenance["memory_method"])


def groups(runs: Sequence[Points], metric: str, absolute: bool = False) -> list[Group]:
    """Each run has its own baseline and its own means. Nothing is averaged across runs."""
    merged: dict[tuple[str, tuple[str, ...]], Group] = {}
    unlike = len({tuple(run.summary.cases) for run in runs if run.summary.means}) > 1
    for run in runs:
        for group, cases in run.groups(metric, absolute):
            name = group.name
            if group.total and unlike and not run.prefix:
                name = f"{run.summary.run.folder.name}: {name}"
            first = merged.setdefault((name, cases), replace(group, name=name))
            first.bars.update(group.bars | first.bars)
    found = sorted((group for group in merged.values() if group.bars), key=lambda g: g.total)
    present = dict.fromkeys(label for group in found for label in group.bars)
    order = [label for label in runs[0].view.allocators if label in present] if runs else []
    absent = dict.fromkeys(order or present, Gap("not run", failed=False))
    return [replace(group, bars=absent | group.bars) for group in found]
