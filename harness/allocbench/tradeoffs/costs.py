"""The cost half: mean ratios over benchmarks that the allocators have in common."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from allocbench.allocators.catalogue import BASELINE
from allocbench.analyse import stats
from allocbench.kinds.run import tables
from allocbench.kinds.run.summary import Estimate, Summary
from allocbench.suites.model import Case
from allocbench.tradeoffs import ranking
from allocbench.tradeoffs.entrants import Entrants
from allocbench.tradeoffs.model import Span, Standing, common_ground

METRICS = ("time", "memory")
_Benchmark = tuple[str, str]  # a case's key and what it runs: two commands can share a key
_Logs = dict[int, float]


@dataclass
class Workload:
    """One suite at one size and thread count, or several of them."""

    name: str
    suite: str = ""
    logs: dict[tuple[str, str], _Logs] = field(default_factory=dict)  # by allocator and metric
    slowest: dict[str, tuple[float, str]] = field(default_factory=dict)
    failures: dict[str, list[str]] = field(default_factory=dict)
    basis: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _benchmark(key: str, stored: dict[str, object]) -> _Benchmark:
    return key, json.dumps([stored.get(part) for part in ("steps", "variables", "env", "files")])


class Costs:
    """The `run` folders of one machine."""

    def __init__(self, summaries: Sequence[Summary], entrants: Entrants) -> None:
        levels = (summary.nominal(stats.CONFIDENCE) for summary in summaries)
        self._level = max(levels, default=stats.CONFIDENCE)
        self._cases: dict[_Benchmark, Case] = {}
        self._estimates: dict[tuple[str, str, _Benchmark], Estimate] = {}
        self._failures: dict[tuple[str, _Benchmark], str] = {}
        self._repeated: set[_Benchmark] = set()
        self._start_up: set[_Benchmark] = set()
        self._names = list(dict.fromkeys(n for s in summaries for n in entrants.of(s.run).values()))
        for summary in summaries:
            self._add(summary, entrants.of(summary.run))

    def _add(self, summary: Summary, names: dict[str, str]) -> None:
        for key, case in summary.cases.items():
            benchmark = _benchmark(key, summary.run.plan.cases[key])
            self._cases[benchmark] = case
            if tables.is_start_up(summary, key, "time"):
                self._start_up.add(benchmark)
            if (key, BASELINE) in summary.failures:  # no ratios, and no allocator is to blame
                continue
            for label, name in names.items():
                if failed := summary.failures.get((key, label)):
                    self._failures[name, benchmark] = failed[0]["status"]
                for metric in METRICS:
                    new = summary.shown(key, label, metric)
                    old = self._estimates.setdefault((name, metric, benchmark), new)
                    if old is not new and label != BASELINE:
                        self._repeated.add(benchmark)
                    if len(new.logs) >= len(old.logs):
                        self._estimates[name, metric, benchmark] = new

    def _logs(self, name: str, metric: str, benchmark: _Benchmark) -> _Logs:
        found = self._estimates.get((name, metric, benchmark))
        return found.logs if found and (name, benchmark) not in self._failures else {}

    def _groups(self) -> Iterator[tuple[str, str, list[_Benchmark]]]:
        """As in a run's own means, a case that takes no thread count belongs to each count."""
        suites: dict[tuple[str, str], dict[_Benchmark, Case]] = defaultdict(dict)
        for benchmark, case in self._cases.items():
            suites[case.suite, case.size][benchmark] = case
        for (suite, size), cases in suites.items():
            counts = sorted({case.threads for case in cases.values() if case.threaded})
            for threads in counts or [1]:
                plural = "s" * (threads > 1)
                parts = [suite, size and f"size {size}", f"{threads} thread{plural}" * bool(counts)]
                members = [b for b, c in cases.items() if c.threads == threads or not c.threaded]
                yield ", ".join(filter(None, parts)), suite, members

    def _workload(self, title: str, suite: str, members: list[_Benchmark]) -> Workload:
        short = {b: f"{self._cases[b].benchmark} {self._cases[b].params_text}" for b in members}
        short = {benchmark: text.strip() for benchmark, text in short.items()}
        measured = {
            name: {b for b in members if all(self._logs(name, metric, b) for metric in METRICS)}
            for name in self._names
        }
        common = common_ground(measured)
        kept = [benchmark for benchmark in members if benchmark in common]
        found = Workload(title, suite)
        for name, own in measured.items():
            failed = ((b, self._failures.get((name, b))) for b in members)
            found.failures[name] = [f"{short[b]} ({status})" for b, status in failed if status]
            if kept and common <= own:
                for metric in METRICS:
                    series = [self._logs(name, metric, benchmark) for benchmark in kept]
                    found.logs[name, metric] = stats.mean_per_block(series)
                ratios = ((self._estimates[name, "time", b].ratio, short[b]) for b in kept)
                found.slowest[name] = max((ratio.value, text) for ratio, text in ratios if ratio)

        def listed(benchmarks: set[_Benchmark]) -> str:
            return ", ".join(short[b] for b in members if b in benchmarks)

        if kept:
            found.basis.append(f"Cost in {title} is the geometric mean over {listed(common)}.")
        if dropped := listed(set(members) - common):
            found.warnings.append(
                f"Left out of {title}, as not every allocator has a ratio for them: {dropped}."
            )
        if repeated := listed(common & self._repeated):
            found.basis.append(
                f"Measured in several folders: {repeated}. The one with most blocks counts, or "
                "else the last, and a failure in any of them stands."
            )
        if brief := listed(common & self._start_up):
            found.warnings.append(f"Mostly start-up time in {title}: {brief}.")
        return found

    def workloads(self) -> list[Workload]:
        parts = [self._workload(*group) for group in self._groups()]
        whole = self._whole([part for part in parts if part.logs])
        found = [whole, *parts] if whole else parts
        for workload in found:
            workload.warnings += self._failed_elsewhere(workload, parts)
        return found

    def _failed_elsewhere(self, workload: Workload, parts: list[Workload]) -> Iterator[str]:
        """A narrower view must not hide that an allocator broke another workload."""
        for name in self._names:
            where = [part.name for part in parts if part.failures[name]]
            if where and not workload.failures[name]:
                yield f"{name} failed outside these benchmarks, in {'; '.join(where)}."

    def _whole(self, parts: list[Workload]) -> Workload | None:
        """For the allocators that have every part. Blocks of different runs are independent, so
        pairing them by number keeps the interval valid."""
        names = [name for name in self._names if all(name in part.slowest for part in parts)]
        if len(parts) < 2 or len(names) < 2:
            return None
        whole = Workload("all benchmarks")
        for name in self._names:
            failures = (failure for part in parts for failure in part.failures[name])
            whole.failures[name] = list(dict.fromkeys(failures))
        suites = dict.fromkeys(part.suite for part in parts)
        for name in names:
            whole.slowest[name] = max(part.slowest[name] for part in parts)
            for metric in METRICS:
                by_suite = [[p.logs[name, metric] for p in parts if p.suite == s] for s in suites]
                means = [stats.mean_per_block(series) for series in by_suite]
                whole.logs[name, metric] = stats.mean_per_block(means)
        whole.basis = ["Each suite has equal weight, shared among its sizes and thread counts."]
        whole.basis += [line for part in parts for line in part.basis]
        whole.warnings = [line for part in parts for line in part.warnings]
        return whole

    def fill(self, standing: Standing, workload: Workload) -> None:
        name = standing.name
        ratios = [
            stats.ratio(workload.logs.get((name, m), {}).values(), self._level) for m in METRICS
        ]
        spans = [Span(ratio.value, ratio.low, ratio.high) if ratio else None for ratio in ratios]
        if name == BASELINE:  # by definition, however few the blocks
            spans = [Span(1, 1, 1) if span else None for span in spans]
        else:
            standing.slowest = workload.slowest.get(name)
        standing.time, standing.memory = spans
        if failed := workload.failures.get(name):
            standing.faults.append(f"failed on {ranking.listed(failed)}")
        elif not all(spans):
            partly = " on these benchmarks" if name in self._names else ""
            standing.gaps.append(f"cost not measured{partly}")
