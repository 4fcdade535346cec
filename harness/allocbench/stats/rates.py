"""Shares of trials, with their confidence intervals."""

import functools
import math
from collections.abc import Sequence
from statistics import NormalDist

from allocbench.stats.interval import CONFIDENCE, Interval


def normal_quantile(confidence: float = CONFIDENCE) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


@functools.lru_cache(maxsize=1 << 14)  # the rounds of a game repeat the same few counts
def wilson(successes: float, trials: float, confidence: float = CONFIDENCE) -> Interval:
    """Return Wilson's score interval, which keeps its coverage near 0% and 100%."""
    z = normal_quantile(confidence)
    share, weight = successes / trials, z**2 / trials
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * (share * (1 - share) + weight / 4)) / (1 + weight)
    low = centre - margin if successes > 0 else 0.0
    return Interval(share, low, centre + margin if successes < trials else 1.0)


def weighted_mean(parts: Sequence[tuple[float, Interval]]) -> Interval:
    """Average independent shares. Their margins add in quadrature, each side by itself."""
    total = math.fsum(weight for weight, _ in parts)
    # Rounding makes equal means tie, whichever shares they came from.
    mean = round(math.fsum(weight * share.value for weight, share in parts) / total, 12)
    below, above = [], []
    for weight, share in parts:
        low, high = share.bounds or (share.value, share.value)
        below.append(weight * (share.value - low) / total)
        above.append(weight * (high - share.value) / total)
    return Interval(mean, max(mean - math.hypot(*below), 0), min(mean + math.hypot(*above), 1))


def difference(new: Interval, old: Interval) -> Interval:
    """Subtract two independent shares. Given Wilson's intervals, this is Newcombe's interval."""
    change = new.value - old.value
    if new.bounds is None or old.bounds is None:
        return Interval(change)
    below = math.hypot(new.value - new.bounds[0], old.bounds[1] - old.value)
    above = math.hypot(new.bounds[1] - new.value, old.value - old.bounds[0])
    return Interval(change, change - below, change + above)
