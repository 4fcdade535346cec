"""From judged samples to values, cost ratios and geometric means."""

from collections import defaultdict
from dataclasses import dataclass, field

from allocbench.allocators.catalogue import BASELINE
from allocbench.analyse import stats
from allocbench.kinds.run import judging, passes
from allocbench.plan import Sample
from allocbench.store import Run
from allocbench.suites.model import SCORE, Case, Metric

PENDING = "pending"
_UNDECLARED = Metric("", "")


@dataclass(frozen=True)
class Estimate:
    status: str
    value: float | None = None
    n: int = 0
    logs: dict[int, float] = field(default_factory=dict)  # log cost ratio, by block
    ratio: stats.Ratio | None = None


@dataclass(frozen=True)
class Mean:
    """A geometric mean over the cases of one suite, at one thread count."""

    suite: str
    threads: int
    metric: str
    cases: list[str]
    dropped: list[str]
    estimates: dict[str, Estimate]


class Summary:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.cases = {key: Case.from_json(case) for key, case in run.plan.cases.items()}
        self.labels = [allocator.label for allocator in run.plan.allocators]
        self.samples = judging.samples(run)
        self.failures: dict[tuple[str, str], list[Sample]] = defaultdict(list)
        self.metrics = {key: self._declared(case) for key, case in self.cases.items()}
        self._values: dict[tuple[str, str, str], dict[int, float]] = defaultdict(dict)
        for sample in self.samples:
            key, label = sample["case"], sample["allocator"]
            if sample["status"] != "ok":
                self.failures[key, label].append(sample)
            for metric, value in sample.get("metrics", {}).items():
                self._values[key, label, metric][sample["block"]] = value
                self.metrics[key].setdefault(metric, passes.METRICS.get(metric, _UNDECLARED))
        self.estimates = {
            (key, label, metric): self._estimate(key, label, metric)
            for key, metrics in self.metrics.items()
            for label in self.labels
            for metric in metrics
        }
        self.means = [
            self._mean(suite, threads, metric, keys)
            for (suite, threads), keys in self._groups().items()
            for metric, declared in passes.METRICS.items()
            if declared.better and len(keys) > 1
        ]

    def headline(self, key: str, metric: str) -> str:
        """A benchmark that runs for a fixed time shows its cost in its score, not on the clock."""
        return SCORE if metric == "time" and SCORE in self.cases[key].metrics else metric

    def shown(self, key: str, label: str, metric: str) -> Estimate:
        return self.estimates[key, label, self.headline(key, metric)]

    def nominal(self, confidence: float) -> float:
        """The level at which to form this run's intervals, for them to have that coverage."""
        stops_early = self.run.plan.settings.get("precision")
        return stats.sequential(confidence) if stops_early else confidence

    @staticmethod
    def _declared(case: Case) -> dict[str, Metric]:
        metrics = {name: metric for name, metric in passes.METRICS.items() if metric.better}
        if SCORE in case.metrics:
            metrics |= {"time": Metric("s", ""), "cpu": Metric("s", "")}
        return metrics | case.metrics

    def _ratio(self, logs: dict[int, float]) -> stats.Ratio | None:
        return stats.ratio(logs.values(), self.nominal(stats.CONFIDENCE))

    def _estimate(self, key: str, label: str, metric: str) -> Estimate:
        # One failure voids the rest: the samples that survived are not a fair draw.
        if failures := self.failures.get((key, label)):
            return Estimate(failures[0]["status"])
        values = self._values.get((key, label, metric))
        if not values:
            complete = len(self.samples) == len(self.run.plan.jobs)
            return Estimate("unavailable" if complete else PENDING)
        better, logs = self.metrics[key][metric].better, {}
        if better and (key, BASELINE) not in self.failures and self.run.has_ratios:
            baseline = self._values.get((key, BASELINE, metric), {})
            pair = (values, baseline) if better == "lower" else (baseline, values)
            logs = stats.log_ratios(*pair)
        value = stats.typical(values.values())
        return Estimate("ok", value, len(logs or values), logs, self._ratio(logs))

    def _groups(self) -> dict[tuple[str, int], list[str]]:
        """A case that takes no thread count belongs to the mean at each of them."""
        groups = {}
        for suite in dict.fromkeys(case.suite for case in self.cases.values()):
            cases = {key: case for key, case in self.cases.items() if case.suite == suite}
            for threads in sorted({c.threads for c in cases.values() if c.threaded} or {1}):
                groups[suite, threads] = [
                    key for key, c in cases.items() if c.threads == threads or not c.threaded
                ]
        return groups

    def _mean(self, suite: str, threads: int, metric: str, keys: list[str]) -> Mean:
        if metric == "cpu":
            keys = [key for key in keys if SCORE not in self.cases[key].metrics]
        # An allocator that finished nothing gets no mean, and leaves the others theirs.
        present = [a for a in self.labels if any(self.shown(k, a, metric).logs for k in keys)]
        common = [
            k for k in keys if present and all(self.shown(k, a, metric).logs for a in present)
        ]
        estimates = {}
        for label in self.labels:
            parts = [self.shown(key, label, metric) for key in common]
            if label not in present or not parts:
                statuses = (self.shown(key, label, metric).status for key in keys)
                estimates[label] = Estimate(next((s for s in statuses if s != "ok"), "unavailable"))
                continue
            logs = stats.mean_per_block([part.logs for part in parts])
            one_unit = all(self.headline(key, metric) == metric for key in common)
            value = stats.typical([part.value or 0 for part in parts]) if one_unit else None
            estimates[label] = Estimate("ok", value, len(logs), logs, self._ratio(logs))
        dropped = [key for key in keys if key not in common]
        return Mean(suite, threads, metric, common, dropped, estimates)
