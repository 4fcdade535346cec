"""The change in each ratio from one run to another, and the verdict on it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from allocbench.measure.cost.analysis import CostAnalysis, Mean
from allocbench.model.allocators import BASELINE
from allocbench.model.samples import Status
from allocbench.reports.compare.gate import Trend, of_failures
from allocbench.reports.compare.matching import RunPair
from allocbench.stats import ratios
from allocbench.stats.interval import Interval
from allocbench.stats.ratios import LogRatios


@dataclass(frozen=True)
class RunRatio:
    """What one of the two runs has of a ratio."""

    status: Status
    n: int = 0
    logs: LogRatios | None = None
    under_baseline: bool = False  # the status is that of a failure of glibc's


@dataclass(frozen=True)
class Change:
    subject: str | Mean  # a case's key, or a mean over the cases that have a ratio in both runs
    label: str
    metric: str  # as asked for, so `time` stands for a score too
    old: RunRatio
    new: RunRatio
    factor: Interval | None = None  # the new ratio over the old
    verdict: Trend = Trend.UNRESOLVED


@dataclass(frozen=True)
class RunComparison:
    pair: RunPair
    limit: float  # a fraction
    confidence: float  # of each interval
    changes: list[Change]


def verdict_on(factor: Interval, limit: float) -> Trend:
    if factor.bounds is None:
        return Trend.UNRESOLVED
    # These are rounded, so that an exact change of 5% is not above a limit of 5%.
    low, high, most = (round(value, 12) for value in (*factor.bounds, 1 + limit))
    if low > most:
        return Trend.REGRESSED
    if high < 1:
        return Trend.IMPROVED
    return Trend.WITHIN if high <= most else Trend.UNRESOLVED


def _ratio_in(analysis: CostAnalysis, key: str, label: str, metric: str) -> RunRatio:
    if (key, BASELINE) in analysis.failures and (key, label) not in analysis.failures:
        return RunRatio(analysis.failures[key, BASELINE][0].status, under_baseline=True)
    estimate = analysis.shown(key, label, metric)
    return RunRatio(estimate.status, estimate.n, estimate.logs)


def _has_ratio(analysis: CostAnalysis, key: str, metric: str) -> bool:
    declared = analysis.metrics[key].get(analysis.headline(key, metric))
    return bool(declared and declared.better)


def _of_cases(pair: RunPair, label: str, metric: str) -> Iterator[Change]:
    runs = (pair.old, pair.new)
    for key in pair.keys:
        failed, fails = (any((key, a) in run.failures for a in (label, BASELINE)) for run in runs)
        if all(_has_ratio(run, key, metric) for run in runs):
            old, new = (_ratio_in(run, key, label, metric) for run in runs)
        elif fails:  # a failure counts whichever metrics were asked for
            old, new = (replace(_ratio_in(run, key, label, "time"), n=0, logs=None) for run in runs)
        else:
            continue
        verdict = Trend.UNRESOLVED
        if failed or fails:
            # The allocator's own first failure is news, even where the baseline had failed.
            own = (key, label) in pair.new.failures and (key, label) not in pair.old.failures
            verdict = of_failures(failed and not own, fails)
        yield Change(key, label, metric, old, new, verdict=verdict)


def _of_means(pair: RunPair, of_cases: list[Change], label: str, metric: str) -> Iterator[Change]:
    measured = {c.subject: (c.old.logs, c.new.logs) for c in of_cases if c.old.logs and c.new.logs}
    for mean in (mean for mean in pair.new.means if mean.metric == metric):
        keys = [key for key in (*mean.cases, *mean.dropped) if key in measured]
        if len(keys) > 1:
            means = map(LogRatios.mean, zip(*(measured[key] for key in keys), strict=True))
            old, new = (RunRatio(Status.OK, logs.blocks, logs) for logs in means)
            yield Change(replace(mean, cases=keys), label, metric, old, new)


def compare(pair: RunPair, limit: float) -> RunComparison:
    changes = []
    for metric in pair.metrics:
        for label in pair.labels:
            of_cases = list(_of_cases(pair, label, metric))
            changes += [*of_cases, *_of_means(pair, of_cases, label, metric)]
    confidence = ratios.gate_confidence(sum(c.old.n > 1 and c.new.n > 1 for c in changes))

    def judged(change: Change) -> Change:
        if not change.old.logs or not change.new.logs:
            return change
        old = change.old.logs.interval(pair.old.nominal(confidence))
        factor = ratios.quotient(change.new.logs.interval(pair.new.nominal(confidence)), old)
        return replace(change, factor=factor, verdict=verdict_on(factor, limit))

    return RunComparison(pair, limit, confidence, list(map(judged, changes)))
