"""Cost ratios, their geometric means, and their confidence intervals."""

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from allocbench.stats.interval import CONFIDENCE, Interval

# Stopping once an interval is narrow favours runs whose spread came out too low. At this nominal
# level, such intervals still hold the true ratio 95% of the time, as the tests simulate.
SEQUENTIAL_CONFIDENCE = 0.97
FALSE_ALARMS = 0.05  # how often noise alone may fail a whole comparison


@functools.lru_cache
def t_quantile(degrees_of_freedom: float, confidence: float = CONFIDENCE) -> float:
    from scipy.special import stdtrit  # slow to import, and needed by reports alone

    return float(stdtrit(degrees_of_freedom, (1 + confidence) / 2))


def _exp(log: float) -> float:
    """Keep the result finite: two blocks at a high confidence give a margin in the hundreds."""
    return math.exp(min(max(log, -100), 100))


def typical(values: Collection[float]) -> float:
    """Return the geometric mean, or the arithmetic mean if a value is not positive.

    The ratio of two geometric means equals the mean of the ratios, so values and ratios agree.
    """
    if min(values) == max(values):  # exactly, so that a count stays a whole number
        return min(values)
    if min(values) <= 0:
        return math.fsum(values) / len(values)
    return math.exp(math.fsum(map(math.log, values)) / len(values))


@dataclass(frozen=True)
class Independent:
    """A mean log ratio that shares no noise with others, as when taking turns has cancelled it."""

    mean: float
    variance: float  # of the mean
    blocks: int
    correction: float = 0  # the part of the mean that makes up for a bias


@dataclass(frozen=True)
class LogRatios:
    """The evidence for one ratio: rows of log ratios by block number, each with a weight.

    The ratio of a single benchmark has one row. A geometric mean has a row for each benchmark, so
    it rests on exactly the samples that those benchmarks' own ratios rest on, even when an
    unfinished run has more blocks of some than of others.
    """

    rows: Sequence[tuple[float, Mapping[int, float]]]
    independent: Sequence[tuple[float, Independent]] = ()  # further rows, already summarised

    @staticmethod
    def paired(values: Mapping[int, float], baseline: Mapping[int, float]) -> "LogRatios | None":
        """Divide each block's value by the baseline's value in the same block.

        One value that is not positive voids the ratio, since leaving its block out would bias it.
        """
        blocks = values.keys() & baseline.keys()
        if not blocks or any(values[block] <= 0 or baseline[block] <= 0 for block in blocks):
            return None
        return LogRatios([(1, {b: math.log(values[b] / baseline[b]) for b in blocks})])

    @staticmethod
    def mean(parts: Sequence["LogRatios"]) -> "LogRatios":
        """Combine ratios into their geometric mean, in which each has the same weight."""
        return LogRatios(
            [(w / len(parts), logs) for part in parts for w, logs in part.rows],
            [(w / len(parts), row) for part in parts for w, row in part.independent],
        )

    @property
    def blocks(self) -> int:
        """The number of blocks in the shortest row."""
        counts = [len(logs) for _, logs in self.rows]
        return min(counts + [row.blocks for _, row in self.independent])

    @property
    def correction(self) -> float:
        return math.fsum(weight * row.correction for weight, row in self.independent)

    def interval(self, confidence: float = CONFIDENCE) -> Interval:
        """Return the ratio, with Student's t interval on its logarithm.

        Benchmarks with the same block number ran close together and may share their noise, so their
        deviations are added before they are squared. With rows of equal length, this is the usual
        interval on the blocks' means. Independent rows add their variances, with Welch's degrees of
        freedom. A correction rests on a model, so its whole size counts as a further margin.
        """
        means = [weight * math.fsum(logs.values()) / len(logs) for weight, logs in self.rows]
        mean = math.fsum(means + [weight * row.mean for weight, row in self.independent])
        if self.blocks == 1:
            return Interval(math.exp(mean))
        deviations: dict[int, float] = defaultdict(float)
        for (weight, logs), own_mean in zip(self.rows, means, strict=True):
            scale = math.sqrt(len(logs) * (len(logs) - 1))
            for block, value in logs.items():
                deviations[block] += (weight * value - own_mean) / scale
        parts = [(weight**2 * row.variance, row.blocks) for weight, row in self.independent]
        if self.rows:
            shared = math.hypot(*deviations.values()) ** 2
            parts.append((shared, min(len(logs) for _, logs in self.rows)))
        total = math.fsum(variance for variance, _ in parts)
        shares = math.fsum((v / total) ** 2 / (blocks - 1) for v, blocks in parts) if total else 1
        margin = math.hypot(t_quantile(1 / shares, confidence) * math.sqrt(total), self.correction)
        return Interval(math.exp(mean), _exp(mean - margin), _exp(mean + margin))


def sequential(confidence: float) -> float:
    """Return the level that gives this coverage in a run that stops when it is precise enough."""
    return 1 - (1 - confidence) * (1 - SEQUENTIAL_CONFIDENCE) / (1 - CONFIDENCE)


def gate_confidence(intervals: int) -> float:
    """Return the level for each of several intervals, of which any one can fail a comparison.

    Only an interval's lower end can raise a false alarm, so Bonferroni's bound shares out twice
    FALSE_ALARMS.
    """
    return max(CONFIDENCE, 1 - 2 * FALSE_ALARMS / max(intervals, 1))


def quotient(new: Interval, old: Interval) -> Interval:
    """Divide two independent ratios. Their margins add in quadrature (Banerjee's interval).

    It keeps their confidence whatever their variances. Welch's is narrower, but holds the truth
    too seldom when one side has only two or three blocks, as the memory pass does.
    """
    value = new.value / old.value
    if new.high is None or old.high is None:
        return Interval(value)
    spread = _exp(math.hypot(math.log(new.high / new.value), math.log(old.high / old.value)))
    return Interval(value, value / spread, value * spread)
