"""Splits the difference in CPU time between two allocators by where it was spent.

One sampled run is too noisy to give that difference, but it gives the shares of each allocator's
own time well. So the shares are scaled by the ratio that the timed blocks measured. Every figure
here is a fraction of the baseline's CPU time.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from allocbench.model.cost import CostSample, Spent, Stacks
from allocbench.stats.interval import Interval
from allocbench.stats.rates import normal_quantile

_FEWEST_TICKS_A_SECOND = 100  # at which a kernel tells its own time from the program's
_KERNEL = (Spent.KERNEL, Spent.PROGRAM_KERNEL)
ALL_KERNEL = "kernel"


def _variance(share: float, count: float) -> float:
    """Agresti and Coull's variance of a share, which stays above zero when nothing was seen."""
    padded = (share * count + 2) / (count + 4)
    return padded * (1 - padded) / (count + 4)


class Shares:
    """Where one allocator's CPU time went, in one case."""

    def __init__(self, stacks: Stacks, timed: Sequence[CostSample]) -> None:
        self.stacks, self.count = stacks, sum(stacks.parts.values())
        # Where perf may not look into the kernel, the timed runs say how much time was spent there.
        self.kernel = 0.0 if stacks.sees_kernel else fmean(s.kernel_share for s in timed)
        ticks = _FEWEST_TICKS_A_SECOND * sum(sample.metrics["cpu"] for sample in timed)
        self._kernel_variance = 0 if stacks.sees_kernel else _variance(self.kernel, ticks)

    def weight(self, samples: int) -> float:
        return (1 - self.kernel) * samples / self.count

    def of(self, parts: Sequence[Spent]) -> tuple[float, float]:
        """Return the share of these parts together, and its variance."""
        if parts == _KERNEL and not self.stacks.sees_kernel:
            return self.kernel, self._kernel_variance
        seen = sum(self.stacks.parts.get(part, 0) for part in parts) / self.count
        variance = (1 - self.kernel) ** 2 * _variance(seen, self.count)
        return (1 - self.kernel) * seen, variance + seen**2 * self._kernel_variance


@dataclass(frozen=True)
class Function:
    name: str
    spent: Spent
    own: float
    baseline: float


@dataclass(frozen=True)
class Breakdown:
    own: Shares
    baseline: Shares
    ratio: Interval

    @property
    def total(self) -> Interval:
        ratio = self.ratio
        return Interval(ratio.value - 1, *(end - 1 for end in ratio.bounds or ()))

    def parts(self) -> dict[str, Interval]:
        """Return the differences, which add up to the total. The kernel's may be undivided."""
        groups: dict[str, Sequence[Spent]] = {part: (part,) for part in Spent}
        if not (self.own.stacks.sees_kernel and self.baseline.stacks.sees_kernel):
            groups = {name: own for name, own in groups.items() if name not in _KERNEL}
            groups[ALL_KERNEL] = _KERNEL
        return {name: self._difference(parts) for name, parts in groups.items()}

    def _difference(self, parts: Sequence[Spent]) -> Interval:
        (own, own_variance), (base, base_variance) = self.own.of(parts), self.baseline.of(parts)
        value = self.ratio.value * own - base
        if self.ratio.high is None:
            return Interval(value)
        sampling = normal_quantile() * math.sqrt(self.ratio.value**2 * own_variance + base_variance)
        margin = math.hypot(sampling, own * (self.ratio.high - self.ratio.value))
        return Interval(value, value - margin, value + margin)

    def functions(self) -> list[Function]:
        """Return the time in each function itself, with the largest differences first."""
        own, base = (
            {(name, spent): scale * side.weight(n) for spent, name, n in side.stacks.functions}
            for side, scale in self._sides()
        )
        found = [Function(*key, own.get(key, 0), base.get(key, 0)) for key in own | base]
        return sorted(found, key=lambda each: -abs(each.own - each.baseline))

    def paths(self) -> list[dict[tuple[str, ...], float]]:
        """Return the time in and below each call path, under the allocator and the baseline."""
        found = []
        for side, scale in self._sides():
            through: Counter[tuple[str, ...]] = Counter()
            for folded, count in side.stacks.paths.items():
                path = tuple(filter(None, folded.split(";")))
                through.update({path[:depth]: count for depth in range(len(path) + 1)})
            found.append({path: scale * side.weight(count) for path, count in through.items()})
        return found

    def _sides(self) -> tuple[tuple[Shares, float], ...]:
        return (self.own, self.ratio.value), (self.baseline, 1)
