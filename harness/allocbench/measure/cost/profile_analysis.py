"""The figures of `allocbench profile`: how a workload calls the allocator, and for how long."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from allocbench.measure.cost.analysis import checked_samples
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
    def __init__(self, run: CostRun) -> None:
        self.run, self.cases, self.labels = run, run.plan.cases, run.plan.labels
        self.samples = checked_samples(run)
        jobs = run.plan.jobs
        self._by_job = {(s.case, jobs[s.job].spec.pass_, s.allocator): s for s in self.samples}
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
            counts["rate"] = allocations / timed.metrics["time"]
        return calls

    def time_inside(self, key: str, label: str) -> TimeInside:
        sampled = self._sample(key, Pass.SAMPLED, label)
        if isinstance(sampled, Status):
            return TimeInside(sampled)
        samples, inside = sampled.metrics["samples"], sampled.metrics["allocator_samples"]
        if samples < FEWEST_SAMPLES:
            return TimeInside(Status.TOO_SHORT, samples, inside)
        return TimeInside(Status.OK, samples, inside, 100 * inside / samples)
