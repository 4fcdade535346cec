"""The figures of `allocbench profile`: how a workload calls the allocator, and for how long."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from allocbench.measure.cost.analysis import CostAnalysis
from allocbench.measure.cost.breakdown import Breakdown, Shares
from allocbench.model.allocators import BASELINE
from allocbench.model.cost import SCORE, CostRun, CostSample, Pass
from allocbench.model.samples import Status

LARGE = 128 << 10  # glibc's first threshold for mmap
FEWEST_SAMPLES = 100  # of perf's, for a share to mean something


@dataclass(frozen=True)
class Calls:
    """What the census counted in one case. Without a census, it has only the status."""

    status: Status
    counts: Mapping[str, float] = field(default_factory=dict)  # by the metric's name in the CSV
    sizes: Mapping[int, int] = field(default_factory=dict)  # the allocations of up to each size

    def larger_than(self, size: int) -> int:
        return sum(count for top, count in self.sizes.items() if top > size)

    @property
    def requests_per_second(self) -> float | None:
        """The rate of allocations and frees together."""
        if not (rate := self.counts.get("rate")):
            return None
        return rate * (1 + self.counts["calls.free"] / self.counts["allocations"])


@dataclass(frozen=True)
class TimeInside:
    """How many of perf's samples fell inside one allocator, in one case."""

    status: Status
    samples: float | None = None
    inside: float | None = None
    percent: float | None = None


class ProfileAnalysis:
    """`baseline` and `others` are as for a CostAnalysis."""

    def __init__(self, run: CostRun, baseline: str = BASELINE, others: Sequence[str] = ()) -> None:
        self.run, self.cases, self.baseline = run, run.plan.cases, baseline
        self.cost = CostAnalysis(run, baseline, others)
        self.labels, self.samples = [baseline, *self.cost.others], self.cost.samples
        jobs = run.plan.jobs
        self._by_job = {
            (s.case, jobs[s.job].spec.pass_, s.allocator): s
            for s in self.samples
            if jobs[s.job].spec.block == 1
        }
        self._planned = {job.spec.pass_ for job in jobs.values()}

    def _sample(self, key: str, pass_: Pass, label: str = BASELINE) -> CostSample | Status:
        """Return a sample that has figures, or else the reason why there is none."""
        sample = self._by_job.get((key, pass_, label))
        if sample is None:
            return Status.PENDING if pass_ in self._planned else Status.UNAVAILABLE
        if not sample.ok:
            return sample.status
        return sample if sample.metrics else Status.UNAVAILABLE

    def calls(self, key: str) -> Calls:
        census, timed = self._sample(key, Pass.CENSUS), self._sample(key, Pass.TIME)
        if isinstance(census, Status):
            return Calls(census)
        counts = dict(census.metrics)
        calls, allocations = (
            Calls(Status.OK, counts, dict(census.sizes or ())),
            counts["allocations"],
        )
        counts["large"] = calls.larger_than(LARGE)
        if allocations:
            counts["mean_size"] = counts["bytes"] / allocations
        # How much a scored benchmark does depends on its speed, so only the census's own time fits.
        if SCORE in self.cases[key].metrics and census.seconds:
            counts["rate"] = allocations / census.seconds
        elif not isinstance(timed, Status):
            undisturbed = timed.turns.alone if timed.turns else {}
            counts["rate"] = allocations / undisturbed.get("time", timed.metrics["time"])
        return calls

    def time_inside(self, key: str, label: str) -> TimeInside:
        sampled = self._sample(key, Pass.SAMPLED, label)
        if isinstance(sampled, Status):
            return TimeInside(sampled)
        samples, inside = sampled.metrics["samples"], sampled.metrics["allocator_samples"]
        if samples < FEWEST_SAMPLES:
            return TimeInside(Status.TOO_SHORT, samples, inside)
        return TimeInside(Status.OK, samples, inside, 100 * inside / samples)

    @cached_property
    def breakdowns(self) -> dict[tuple[str, str], Breakdown]:
        """Return what explains each allocator's cost, by case and label, where all is measured."""
        found = {}
        for key, label in itertools.product(self.cases, self.cost.others):
            own, base = self._shares(key, label), self._shares(key, self.baseline)
            # A benchmark that runs for a fixed time keeps its CPUs busy, so its score will serve.
            metrics = (self.cost.cpu_cost(key), self.cost.headline(key, "time"))
            ratios = (self.cost.estimates[key, label, metric].ratio for metric in metrics)
            if own and base and (ratio := next(filter(None, ratios), None)):
                found[key, label] = Breakdown(own, base, ratio)
        return found

    def _shares(self, key: str, label: str) -> Shares | None:
        sampled = self._sample(key, Pass.SAMPLED, label)
        timed = [
            s for s in self.cost.samples_of[key] if s.allocator == label and "cpu" in s.metrics
        ]
        if isinstance(sampled, Status) or not sampled.stacks or not timed:
            return None
        shares = Shares(sampled.stacks, timed)
        return shares if shares.count >= FEWEST_SAMPLES else None
