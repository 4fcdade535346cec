"""The change in each ratio, and the verdict on it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from allocbench.allocators.catalogue import BASELINE
from allocbench.analyse import stats
from allocbench.compare.matching import Pair
from allocbench.kinds.run.summary import Estimate, Mean, Summary

REGRESSED, IMPROVED, WITHIN, UNRESOLVED = "regressed", "improved", "within-limit", "unresolved"
FAILING, STILL_FAILING, FIXED = "newly-failing", "still-failing", "fixed"


@dataclass(frozen=True)
class Change:
    subject: str | Mean  # a case's key, or a mean over the cases that have a ratio in both runs
    label: str
    metric: str  # as asked for, so `time` stands for a score too
    old: Estimate
    new: Estimate
    factor: stats.Ratio | None = None  # the new ratio over the old
    verdict: str = UNRESOLVED


@dataclass(frozen=True)
class Comparison:
    pair: Pair
    limit: float  # a fraction
    confidence: float  # of each interval
    changes: list[Change]


def verdict_on(factor: stats.Ratio | None, limit: float) -> str:
    if factor is None or factor.low is None or factor.high is None:
        return UNRESOLVED
    # Rounded, so that an exact change of 5% is not above a limit of 5%.
    low, high, most = (round(value, 12) for value in (factor.low, factor.high, 1 + limit))
    if low > most:
        return REGRESSED
    if high < 1:
        return IMPROVED
    return WITHIN if high <= most else UNRESOLVED


def _estimate(summary: Summary, key: str, label: str, metric: str) -> Estimate:
    estimate = summary.shown(key, label, metric)
    if (key, BASELINE) in summary.failures and (key, label) not in summary.failures:
        return Estimate(f"{summary.failures[key, BASELINE][0]['status']} under {BASELINE}")
    return estimate


def _has_ratio(summary: Summary, key: str, metric: str) -> bool:
    declared = summary.metrics[key].get(summary.headline(key, metric))
    return bool(declared and declared.better)


def _of_cases(pair: Pair, label: str, metric: str) -> Iterator[Change]:
    runs = (pair.old, pair.new)
    for key in pair.keys:
        failed, fails = (any((key, a) in s.failures for a in (label, BASELINE)) for s in runs)
        if all(_has_ratio(summary, key, metric) for summary in runs):
            old, new = (_estimate(summary, key, label, metric) for summary in runs)
        elif fails:  # a failure counts whichever metrics were asked for
            old, new = (Estimate(_estimate(s, key, label, "time").status) for s in runs)
        else:
            continue
        if fails:
            # The allocator's own first failure is news, even where the baseline had failed.
            own = (key, label) in pair.new.failures and (key, label) not in pair.old.failures
            verdict = FAILING if own or not failed else STILL_FAILING
        else:
            verdict = FIXED if failed else UNRESOLVED
        yield Change(key, label, metric, old, new, verdict=verdict)


def _of_means(pair: Pair, of_cases: list[Change], label: str, metric: str) -> Iterator[Change]:
    def mean_of(parts: list[Estimate]) -> Estimate:
        logs = stats.mean_per_block([part.logs for part in parts])
        return Estimate("ok", None, len(logs), logs, stats.ratio(logs.values()))

    measured = {c.subject: c for c in of_cases if c.old.logs and c.new.logs}
    for mean in (mean for mean in pair.new.means if mean.metric == metric):
        keys = [key for key in (*mean.cases, *mean.dropped) if key in measured]
        if len(keys) > 1:
            old = mean_of([measured[key].old for key in keys])
            new = mean_of([measured[key].new for key in keys])
            yield Change(replace(mean, cases=keys), label, metric, old, new)


def compare(pair: Pair, limit: float) -> Comparison:
    changes = []
    for metric in pair.metrics:
        for label in pair.labels:
            of_cases = list(_of_cases(pair, label, metric))
            changes += [*of_cases, *_of_means(pair, of_cases, label, metric)]
    confidence = stats.gate_confidence(sum(c.old.n > 1 and c.new.n > 1 for c in changes))
    old_level, new_level = (s.nominal(confidence) for s in (pair.old, pair.new))

    def judged(change: Change) -> Change:
        old = stats.ratio(change.old.logs.values(), old_level)
        new = stats.ratio(change.new.logs.values(), new_level)
        if not old or not new:
            return change
        factor = stats.quotient(new, old)
        return replace(change, factor=factor, verdict=verdict_on(factor, limit))

    return Comparison(pair, limit, confidence, list(map(judged, changes)))
