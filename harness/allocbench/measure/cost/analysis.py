"""The figures of `allocbench run`: values, cost ratios and geometric means."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from msgspec import structs

from allocbench.measure.cost import inputs
from allocbench.measure.cost.turns import figures
from allocbench.measure.cost.turns.analysis import InTurns
from allocbench.model.allocators import BASELINE
from allocbench.model.cost import (
    METRICS,
    SCORE,
    BenchmarkCase,
    CostRun,
    CostSample,
    CostSpec,
    Metric,
    Pass,
    Timing,
)
from allocbench.model.samples import Failure, Status
from allocbench.stats import ratios
from allocbench.stats.interval import CONFIDENCE, Interval
from allocbench.stats.ratios import LogRatios

# Below these values under glibc, a benchmark mostly measures the start of a process.
START_UP_BELOW = {"time": 0.1, "memory": 1}
# At fewer allocations than this, even 100 ns more for each would add only 0.1% to the CPU time.
_FEW_ALLOCATIONS_A_SECOND = 10_000
_MANY_MIB_A_SECOND = 1024  # even in a few blocks, this much shows how an allocator handles pages
_WAITING_SHARE = 0.5
_SLOW_WARM_UP_FACTOR, _SLOW_WARM_UP_SECONDS = 3, 0.25
_UNSEEN_SHARE, _UNSEEN_MIB = 0.05, 1
_UNDECLARED = Metric("", "")
_Key = TypeVar("_Key")


@dataclass(frozen=True)
class Estimate:
    """One allocator's figure for one metric, on one case or as a mean over several."""

    status: Status
    value: float | None = None  # in the metric's unit
    n: int = 0  # blocks
    logs: LogRatios | None = None
    ratio: Interval | None = None  # the cost against the baseline; above 1 is always worse


@dataclass(frozen=True)
class Mean:
    """A geometric mean over the cases of one suite, at one thread count."""

    suite: str
    threads: int
    metric: str
    cases: list[str]
    dropped: list[str]  # the cases that some allocator did not finish
    estimates: dict[str, Estimate]  # by label


def baseline_outputs(run: CostRun) -> dict[str, set[str]]:
    """Return glibc's output digests by case. More than one means that the output varies."""
    digests, first = defaultdict(set), inputs.first_versions(run)
    for sample in run.samples:
        stale = inputs.changed(sample, first[sample.case])
        if sample.allocator == BASELINE and sample.output and not stale:
            digests[sample.case].add(sample.output)
    return digests


def _allowed_deaths(run: CostRun) -> dict[str, dict[tuple[str, int], float]]:
    """Return, by case, how often a child may end in each way without the allocator being to blame.

    A crash may recur as often as it always does under glibc. An exit status that glibc shows at
    all is not counted, since a loop that retries a command runs longer under a slower allocator.
    """
    seen: dict[str, list[Counter[tuple[str, int]]]] = defaultdict(list)
    for sample in run.samples:
        if sample.allocator == BASELINE and sample.ok:
            seen[sample.case].append(Counter({(d.program, d.code): d.count for d in sample.deaths}))
    allowed: dict[str, dict[tuple[str, int], float]] = {case: {} for case in seen}
    for case, samples in seen.items():
        for program, code in set().union(*samples):
            counts = {sample[program, code] for sample in samples}
            allowed[case][program, code] = (
                min(counts) if code < 0 and len(counts) == 1 else math.inf
            )
    return allowed


def _new_death(
    sample: CostSample, case: BenchmarkCase, allowed: Mapping[tuple[str, int], float] | None
) -> Failure | None:
    """Return the failure for a child's ending that glibc does not share. Crashes come first."""
    if not sample.ok or allowed is None:
        return None
    for death in sorted(sample.deaths, key=lambda death: death.code > 0):
        limit = allowed.get((death.program, death.code), 0)
        if death.count > limit and death.program not in case.exempt:
            how = f" {death.count} times, against {limit}" if limit else ", which does not happen"
            remedy = f" (if it may, use --exempt {death.program})" if death.program else ""
            status = Status.SIGNAL if death.code < 0 else Status.EXIT
            return Failure(status, f"{death}{how} under {BASELINE}{remedy}")
    return None


def checked_samples(run: CostRun) -> list[CostSample]:
    """Return the samples, with those that did other work than glibc's marked as failed.

    Inputs, outputs and the deaths of children are compared here, and not when they happen, so that
    blocks may run in any order and on any machine.
    """
    expected = {case: own for case, own in baseline_outputs(run).items() if len(own) == 1}
    first, allowed = inputs.first_versions(run), _allowed_deaths(run)

    def checked(sample: CostSample) -> CostSample:
        if edited := inputs.changed(sample, first[sample.case]):
            status, detail = Status.INPUT_CHANGED, f"{edited[0]} was changed during the run"
        elif failure := _new_death(sample, run.plan.cases[sample.case], allowed.get(sample.case)):
            status, detail = failure.status, failure.detail
        elif sample.output and sample.output not in expected.get(sample.case, [sample.output]):
            status = Status.WRONG_OUTPUT
            detail = f"its output differs from {BASELINE}'s (if it may, use --no-output-check)"
        else:
            return sample
        return structs.replace(sample, status=status, detail=detail, metrics={})

    return list(map(checked, run.samples))


def by_thread_count(cases: Mapping[_Key, BenchmarkCase]) -> dict[int, list[_Key]]:
    """Group cases for their means. A case that takes no thread count belongs to every group."""
    counts = sorted({case.threads for case in cases.values() if case.threaded} or {1})
    return {
        n: [key for key, c in cases.items() if c.threads == n or not c.threaded] for n in counts
    }


def margin(ratio: Interval) -> float:
    """Return how far an interval reaches above its ratio, as a fraction of the ratio."""
    return math.inf if ratio.high is None else ratio.high / ratio.value - 1


class CostAnalysis:
    """Ratios are against glibc, unless another of the run's labels is given as the `baseline`.

    `others` are the labels to set against it. By default those are all the rest.
    """

    def __init__(self, run: CostRun, baseline: str = BASELINE, others: Sequence[str] = ()) -> None:
        self.run, self.baseline = run, baseline
        self.cases, self.labels = run.plan.cases, run.plan.labels
        self.others = [a for a in others or self.labels if a != baseline and a in self.labels]
        self.samples = checked_samples(run)
        self.inputs = inputs.first_versions(run)  # by case
        # An emulated run mostly measures the emulator.
        self.has_ratios = run.emulated_ratios or not run.emulated
        self.failures: dict[tuple[str, str], list[CostSample]] = {}  # by case and label
        self.samples_of: dict[str, list[CostSample]] = {key: [] for key in self.cases}
        self.metrics = {key: self._declared(case) for key, case in self.cases.items()}
        self._values: dict[tuple[str, str, str], dict[int, float]] = defaultdict(dict)
        for sample in self.samples:
            key, label, block = sample.case, sample.allocator, self.spec(sample).block
            self.samples_of[key].append(sample)
            if not sample.ok:
                self.failures.setdefault((key, label), []).append(sample)
            for metric, value in sample.metrics.items():
                self._values[key, label, metric][block] = value
                self.metrics[key].setdefault(metric, METRICS.get(metric, _UNDECLARED))
        self._in_turns = {
            (key, metric): InTurns(samples, metric)
            for key, samples in self.samples_of.items()
            if any(sample.turns for sample in samples)
            for metric in figures.names(self.cases[key])
        }
        self.estimates = {
            (key, label, metric): self._estimate(key, label, metric)
            for key, metrics in self.metrics.items()
            for label in self.labels
            for metric in metrics
        }
        self.means = [
            self._mean(suite, threads, metric, keys)
            for suite in dict.fromkeys(case.suite for case in self.cases.values())
            for threads, keys in by_thread_count(self._cases_of(suite)).items()
            for metric, declared in METRICS.items()
            if declared.better and len(keys) > 1
        ]

    def spec(self, sample: CostSample) -> CostSpec:
        return self.run.plan.jobs[sample.job].spec

    def headline(self, key: str, metric: str) -> str:
        """Return the metric to show. A benchmark that runs for a fixed time shows its score."""
        return SCORE if metric == "time" and SCORE in self.cases[key].metrics else metric

    def cpu_cost(self, key: str) -> str:
        """Return the metric that gives a case's CPU time at equal work, if it has one."""
        return "cpu_per_request" if "cpu_per_request" in self.cases[key].metrics else "cpu"

    def timing(self, key: str, metric: str = "time") -> Timing:
        """Return how a case was timed. A server's latencies come from loads that took no turns."""
        in_turns = (key, self.headline(key, "time")) in self._in_turns
        declared = self.cases[key].metrics.get(metric)
        own = declared and declared.pattern and (key, metric) not in self._in_turns
        return Timing.TURNS if in_turns and not own else Timing.SERIAL

    def obstacle(self, key: str) -> str:
        """Return why a case should not take turns, whether or not it did."""
        return next((sample.obstacle for sample in self.samples_of[key] if sample.obstacle), "")

    def shown(self, key: str, label: str, metric: str) -> Estimate:
        """Return the estimate of a metric, with a score in place of time where there is one."""
        return self.estimates[key, label, self.headline(key, metric)]

    def overall(self, label: str, metric: str) -> Estimate | None:
        """Return the geometric mean at the most threads, or the figure of the run's only case."""
        if len(self.cases) == 1:
            return self.shown(next(iter(self.cases)), label, metric)
        means = [mean for mean in self.means if mean.metric == metric and mean.cases]
        return means[-1].estimates[label] if means else None

    def spread(self, key: str, label: str, metric: str) -> Interval | None:
        """Return a value in its metric's unit. Its interval includes the drift between blocks."""
        if (value := self.estimates[key, label, metric].value) is None:
            return None
        values = self._values[key, label, metric]
        if in_turns := self._in_turns.get((key, metric)):
            values = dict(enumerate(in_turns.values(label)))
        logs = LogRatios.paired(values, dict.fromkeys(values, 1))
        return replace(self._interval(logs), value=value) if logs else Interval(value)

    def is_start_up(self, key: str, metric: str) -> bool:
        if metric not in START_UP_BELOW or self.headline(key, metric) != metric:
            return False  # a score comes from the benchmark's own clock
        value = self.estimates[key, BASELINE, metric].value
        return value is not None and value < START_UP_BELOW[metric]

    def few_allocations(self, key: str) -> int | None:
        """Return how many allocations a case makes, if they are too few to affect its time."""
        warm_up, cpu = self._warm_up(key), self.estimates[key, BASELINE, "cpu"].value
        if warm_up is None or warm_up.allocations is None or cpu is None:
            return None
        seconds = max(cpu, START_UP_BELOW["time"])
        few = warm_up.allocations < _FEW_ALLOCATIONS_A_SECOND * seconds
        small = warm_up.allocated_mib < _MANY_MIB_A_SECOND * seconds
        return warm_up.allocations if few and small else None

    def waiting_share(self, key: str) -> float | None:
        """Return the share of its time that a case is off the CPU under glibc, if that is most."""
        time, cpu = (self.estimates[key, BASELINE, metric].value for metric in ("time", "cpu"))
        if not time or cpu is None or self.headline(key, "time") != "time":
            return None
        share = 1 - cpu / time
        return share if share > _WAITING_SHARE and not self.is_start_up(key, "time") else None

    def slow_warm_up(self, key: str) -> float | None:
        """Return the seconds that a case's warm-up took, if it was far slower than any sample."""
        warm_up, timed = self._warm_up(key), self._values.get((key, BASELINE, "time"))
        if warm_up is None or not warm_up.seconds or not timed:
            return None
        limit = _SLOW_WARM_UP_FACTOR * max(timed.values()) + _SLOW_WARM_UP_SECONDS
        return warm_up.seconds if warm_up.seconds > limit else None

    def unseen_memory(self, key: str) -> float | None:
        """Return the most MiB that a case's `memory` may lack, if that is enough to matter."""
        gaps = [
            sample.unseen_memory
            for sample in self.samples_of[key]
            if sample.unseen_memory > _UNSEEN_MIB
            and sample.unseen_memory > _UNSEEN_SHARE * sample.metrics.get("memory", math.inf)
        ]
        return max(gaps, default=None)

    def _warm_up(self, key: str) -> CostSample | None:
        return next((s for s in self.samples_of[key] if self.spec(s).pass_ is Pass.WARM_UP), None)

    def widest_margin(self) -> float | None:
        """Return the widest margin on time or score, or None if failures have left no ratio."""
        found = (self.shown(key, a, "time").ratio for key in self.cases for a in self.labels[1:])
        return max((margin(ratio) for ratio in found if ratio), default=None)

    def nominal(self, confidence: float) -> float:
        """Return the level at which this run's intervals must be formed to have that coverage."""
        return ratios.sequential(confidence) if self.run.plan.settings.precision else confidence

    def fingerprint(self, key: str) -> str:
        """Identify the work that a case does, down to the hashes of its programs and inputs.

        Cases of two runs may be set against each other only if their fingerprints are equal.
        """
        case, hashes = self.cases[key], self.run.provenance.programs
        words = [word for step in case.steps for word in step.argv] + [*case.variables.values()]
        names = {Path(word).name for word in words}
        own = [
            digest
            for name, digest in hashes.items()
            if name == case.program
            or (name in self.run.plan.files and Path(name).name in names)
            or (case.details.folder and Path(name).is_relative_to(case.details.folder))
        ]
        own += [f.sha256 for f in self.inputs[key].values() if Path(f.path).is_absolute()]
        return repr([key, case.steps, case.variables, case.env, case.files, sorted(own)])

    def _cases_of(self, suite: str) -> dict[str, BenchmarkCase]:
        return {key: case for key, case in self.cases.items() if case.suite == suite}

    @staticmethod
    def _declared(case: BenchmarkCase) -> dict[str, Metric]:
        metrics = {name: metric for name, metric in METRICS.items() if metric.better}
        if SCORE in case.metrics:
            metrics |= {"time": Metric("s", ""), "cpu": Metric("s", "")}
        return metrics | case.metrics

    def _interval(self, logs: LogRatios) -> Interval:
        return logs.interval(self.nominal(CONFIDENCE))

    def _estimate(self, key: str, label: str, metric: str) -> Estimate:
        # One failure voids the other samples too, because those that survived are not a fair draw.
        if failures := self.failures.get((key, label)):
            return Estimate(failures[0].status)
        values = self._values.get((key, label, metric))
        if not values:
            return Estimate(Status.PENDING if self.run.missing else Status.UNAVAILABLE)
        value: float | None = ratios.typical(values.values())
        better = self.metrics[key][metric].better
        sound = (key, BASELINE) not in self.failures and (key, self.baseline) not in self.failures
        if in_turns := self._in_turns.get((key, metric)):
            undisturbed = in_turns.values(label)
            value = ratios.typical(undisturbed) if undisturbed else None
        if better and sound and self.has_ratios and (logs := self._logs(key, label, metric)):
            return Estimate(Status.OK, value, logs.blocks, logs, self._interval(logs))
        return Estimate(Status.OK, value, len(values))

    def _logs(self, key: str, label: str, metric: str) -> LogRatios | None:
        better = self.metrics[key][metric].better
        if in_turns := self._in_turns.get((key, metric)):
            return in_turns.logs(label, self.baseline, better)
        pair = [self._values.get((key, each, metric), {}) for each in (label, self.baseline)]
        return LogRatios.paired(*(pair if better == "lower" else reversed(pair)))

    def _mean(self, suite: str, threads: int, metric: str, keys: list[str]) -> Mean:
        if metric == "cpu":
            keys = [key for key in keys if SCORE not in self.cases[key].metrics]
        # An allocator that finished nothing gets no mean, and does not take the others' away.
        present = [a for a in self.labels if any(self.shown(k, a, metric).logs for k in keys)]
        common = [
            k for k in keys if present and all(self.shown(k, a, metric).logs for a in present)
        ]
        estimates = {}
        for label in self.labels:
            parts = [self.shown(key, label, metric) for key in common]
            if label not in present or not parts:
                statuses = (self.shown(key, label, metric).status for key in keys)
                why = next((s for s in statuses if s is not Status.OK), Status.UNAVAILABLE)
                estimates[label] = Estimate(why)
                continue
            logs = LogRatios.mean([part.logs for part in parts if part.logs])
            one_unit = all(self.headline(key, metric) == metric for key in common)
            value = ratios.typical([part.value or 0 for part in parts]) if one_unit else None
            estimates[label] = Estimate(Status.OK, value, logs.blocks, logs, self._interval(logs))
        dropped = [key for key in keys if key not in common]
        return Mean(suite, threads, metric, common, dropped, estimates)
