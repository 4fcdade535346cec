"""Ratios and their intervals."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

CONFIDENCE = 0.95
# Stopping once an interval is narrow favours runs whose spread came out too low. At this nominal
# level, such intervals still hold the true ratio 95% of the time, as the tests simulate.
SEQUENTIAL_CONFIDENCE = 0.97
FALSE_ALARMS = 0.05  # how often noise alone may fail a whole comparison


@dataclass(frozen=True)
class Ratio:
    value: float
    low: float | None  # there is no interval from one block
    high: float | None
    n: int

    @property
    def within_noise(self) -> bool:
        return self.low is not None and self.high is not None and self.low <= 1 <= self.high


@functools.cache
def _t_quantile(degrees_of_freedom: int, confidence: float) -> float:
    from scipy.special import stdtrit  # slow to import, and needed by reports alone

    return float(stdtrit(degrees_of_freedom, (1 + confidence) / 2))


def _exp(log: float) -> float:
    """Finite and positive, though two blocks at a high confidence give a margin in the hundreds."""
    return math.exp(min(max(log, -100), 100))


def typical(values: Collection[float]) -> float:
    """The geometric mean, so that a ratio of two is the mean ratio; arithmetic if one is zero."""
    if min(values) == max(values):  # exactly, so that a count stays a whole number
        return min(values)
    if min(values) <= 0:
        return math.fsum(values) / len(values)
    return math.exp(math.fsum(map(math.log, values)) / len(values))


def log_ratios(values: Mapping[int, float], baseline: Mapping[int, float]) -> dict[int, float]:
    """Per block that has both. Empty if any value is not positive: no block may be picked out."""
    blocks = values.keys() & baseline.keys()
    if any(values[block] <= 0 or baseline[block] <= 0 for block in blocks):
        return {}
    return {block: math.log(values[block] / baseline[block]) for block in blocks}


def mean_per_block(series: Sequence[Mapping[int, float]]) -> dict[int, float]:
    """Average several benchmarks' log ratios within each block that all of them have."""
    blocks = set(series[0]).intersection(*series[1:])
    return {block: math.fsum(logs[block] for logs in series) / len(series) for block in blocks}


def ratio(logs: Collection[float], confidence: float = CONFIDENCE) -> Ratio | None:
    """The mean of per-block log ratios, with Student's t interval, back on the ratio scale."""
    n = len(logs)
    if n == 0:
        return None
    mean = math.fsum(logs) / n
    if n == 1:
        return Ratio(math.exp(mean), None, None, 1)
    variance = math.fsum((value - mean) ** 2 for value in logs) / (n - 1)
    margin = _t_quantile(n - 1, confidence) * math.sqrt(variance / n)
    return Ratio(math.exp(mean), _exp(mean - margin), _exp(mean + margin), n)


def sequential(confidence: float) -> float:
    """The nominal level that keeps this coverage in a run that stops once it is precise enough."""
    return 1 - (1 - confidence) * (1 - SEQUENTIAL_CONFIDENCE) / (1 - CONFIDENCE)


def gate_confidence(intervals: int) -> float:
    """The level for each of several intervals, if any one's lying too high raises an alarm.

    Only the lower end can raise a false one, so Bonferroni's bound shares out twice FALSE_ALARMS.
    """
    return max(CONFIDENCE, 1 - 2 * FALSE_ALARMS / max(intervals, 1))


def quotient(new: Ratio, old: Ratio) -> Ratio:
    """Of two independent ratios. Their margins add in quadrature, which is Banerjee's interval.

    It keeps their confidence whatever their variances. Welch's is narrower, but holds the truth
    too seldom when one side has only two or three blocks, as the memory pass does.
    """
    value, n = new.value / old.value, min(new.n, old.n)
    if new.high is None or old.high is None:
        return Ratio(value, None, None, n)
    spread = _exp(math.hypot(math.log(new.high / new.value), math.log(old.high / old.value)))
    return Ratio(value, value / spread, value * spread, n)
