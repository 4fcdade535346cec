"""The cost half of a ranking: mean ratios over the benchmarks that all allocators have."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from allocbench.measure.cost.analysis import CostAnalysis, Estimate, by_thread_count
from allocbench.measure.names import AllocatorNames
from allocbench.model.allocators import BASELINE
from allocbench.model.cost import BenchmarkCase
from allocbench.model.samples import Status
from allocbench.render.cells import counted, listed
from allocbench.reports.cost import doubts
from allocbench.reports.tradeoff.model import Candidate, common_ground
from allocbench.stats.interval import CONFIDENCE, Interval
from allocbench.stats.ratios import LogRatios

_METRICS = ("time", "memory")  # a benchmark counts only if every allocator has these
WHOLE = "all benchmarks"


def _slowest(ratios: Iterable[tuple[Interval, str]]) -> tuple[Interval, str]:
    return max(ratios, key=lambda pair: (pair[0].value, pair[1]))


@dataclass
class BenchmarkSet:
    """One suite at one size and thread count, or all such sets together."""

    name: str
    suite: str = ""
    logs: dict[tuple[str, str], LogRatios] = field(default_factory=dict)  # by allocator and metric
    metrics: list[str] = field(default_factory=list)
    slowest: dict[str, tuple[Interval, str]] = field(default_factory=dict)
    failures: dict[str, list[str]] = field(default_factory=dict)
    basis: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _age(analysis: CostAnalysis) -> tuple[float, str]:
    return min((s.started or 0 for s in analysis.samples), default=0), str(analysis.run.folder)


def _cost_metrics(analysis: CostAnalysis, key: str) -> dict[str, str]:
    """Return the costs that a case has ratios for, each with the metric that holds it."""
    sources = {name: name for name in analysis.metrics[key]} | {"cpu": analysis.cpu_cost(key)}
    return {name: name for name in _METRICS} | {
        name: source for name, source in sources.items() if analysis.metrics[key][source].better
    }


class Costs:
    """The `run` folders of one machine. A benchmark is known here by its fingerprint."""

    def __init__(self, analyses: Sequence[CostAnalysis], names: AllocatorNames) -> None:
        self._level = max((each.nominal(CONFIDENCE) for each in analyses), default=CONFIDENCE)
        self._names = list(dict.fromkeys(n for a in analyses for n in names.of(a.run).values()))
        self._cases: dict[str, BenchmarkCase] = {}
        self._estimates: dict[tuple[str, str, str], Estimate] = {}  # by name, metric and benchmark
        self._failures: dict[tuple[str, str], Status] = {}
        self._metrics: dict[str, dict[str, None]] = defaultdict(dict)  # by benchmark
        self._repeated: set[str] = set()
        self._doubts: dict[str, list[str]] = defaultdict(list)
        self._start_up: set[str] = set()
        # Folders that ran different work under one case's name are never in the same group. Each
        # group is named after its first folder, and maps its cases' keys to their fingerprints.
        self._groups: dict[Path, dict[str, str]] = {}
        for analysis in sorted(analyses, key=_age):
            self._add(analysis, names.of(analysis.run))

    def _add(self, analysis: CostAnalysis, names: dict[str, str]) -> None:
        work = {key: analysis.fingerprint(key) for key in analysis.cases}
        fitting = (
            g for g in self._groups.values() if all(g.get(k, b) == b for k, b in work.items())
        )
        if (group := next(fitting, None)) is None:
            group = self._groups[analysis.run.folder] = {}
        group |= work
        for key, benchmark in work.items():
            self._cases[benchmark] = analysis.cases[key]
            self._doubts[benchmark] += [doubt.text for doubt in doubts.of_case(analysis, key)]
            if analysis.is_start_up(key, "time"):
                self._start_up.add(benchmark)
            if (key, BASELINE) in analysis.failures:  # no ratios, and no allocator is to blame
                continue
            metrics = _cost_metrics(analysis, key)
            self._metrics[benchmark] |= dict.fromkeys(metrics)
            for label, name in names.items():
                if failed := analysis.failures.get((key, label)):
                    self._failures[name, benchmark] = failed[0].status
                for metric, source in metrics.items():
                    new = analysis.shown(key, label, source)
                    old = self._estimates.setdefault((name, metric, benchmark), new)
                    if old is not new and label != BASELINE:
                        self._repeated.add(benchmark)
                    if new.logs and (not old.logs or new.n >= old.n):
                        self._estimates[name, metric, benchmark] = new

    def _logs(self, name: str, metric: str, benchmark: str) -> LogRatios | None:
        found = self._estimates.get((name, metric, benchmark))
        return found.logs if found and (name, benchmark) not in self._failures else None

    def _parts(self) -> Iterator[BenchmarkSet]:
        suites: dict[tuple[str, str], dict[Path, dict[str, BenchmarkCase]]] = defaultdict(dict)
        for folder, work in self._groups.items():
            for benchmark in work.values():
                case = self._cases[benchmark]
                suites[case.suite, case.size].setdefault(folder, {})[benchmark] = case
        for (suite, size), versions in suites.items():
            for folder, cases in versions.items():
                threaded = any(case.threaded for case in cases.values())
                for threads, members in by_thread_count(cases).items():
                    words = [suite, size and f"size {size}", counted(threads, "thread") * threaded]
                    words.append(f"as in {folder}" * (len(versions) > 1))
                    part = self._part(", ".join(filter(None, words)), suite, members)
                    if len(versions) > 1:
                        part.warnings.append(
                            f"{listed(list(map(str, versions)))} ran different programs or "
                            f"commands under the same names in {suite}, so they are ranked apart."
                        )
                    yield part

    def _part(self, title: str, suite: str, members: list[str]) -> BenchmarkSet:
        short = {b: f"{self._cases[b].benchmark} {self._cases[b].params_text}" for b in members}
        short = {benchmark: text.strip() for benchmark, text in short.items()}
        measured = {
            name: {b for b in members if all(self._logs(name, metric, b) for metric in _METRICS)}
            for name in self._names
        }
        common = common_ground(measured)
        kept = [benchmark for benchmark in members if benchmark in common]
        found = BenchmarkSet(title, suite)
        found.metrics = list(dict.fromkeys(m for b in kept for m in self._metrics[b]))
        for name, own in measured.items():
            failed = ((b, self._failures.get((name, b))) for b in members)
            found.failures[name] = [f"{short[b]} ({status})" for b, status in failed if status]
            if kept and common <= own:
                for metric in found.metrics:
                    rows = [self._logs(name, metric, b) for b in kept if metric in self._metrics[b]]
                    if all(rows):
                        found.logs[name, metric] = LogRatios.mean([logs for logs in rows if logs])
                times = ((self._estimates[name, "time", b].ratio, short[b]) for b in kept)
                found.slowest[name] = _slowest((ratio, text) for ratio, text in times if ratio)

        def named(benchmarks: set[str]) -> str:
            return ", ".join(short[b] for b in members if b in benchmarks)

        if kept:
            found.basis.append(f"Cost in {title} is the geometric mean over {named(common)}.")
        if dropped := named(set(members) - common):
            found.warnings.append(
                f"Left out of {title}, as not every allocator has a ratio for them: {dropped}."
            )
        if repeated := named(common & self._repeated):
            found.basis.append(
                f"Measured in several folders: {repeated}. The one with most blocks counts, or "
                "else the latest, and a failure in any of them stands."
            )
        if brief := named(common & self._start_up):
            found.warnings.append(f"Mostly start-up time in {title}: {brief}.")
        found.warnings += [f"{short[b]} {text}" for b in kept for text in self._doubts[b]]
        return found

    def benchmark_sets(self) -> list[BenchmarkSet]:
        parts = list(self._parts())
        whole = self._whole([part for part in parts if part.logs])
        found = [whole, *parts] if whole else parts
        # A narrower view must not hide that an allocator broke some other benchmark.
        for benchmarks, name in itertools.product(found, self._names):
            where = "; ".join(part.name for part in parts if part.failures[name])
            if where and not benchmarks.failures[name]:
                benchmarks.warnings.append(f"{name} failed outside these benchmarks, in {where}.")
        return found

    def _whole(self, parts: list[BenchmarkSet]) -> BenchmarkSet | None:
        """Combine the sets, for the allocators that have all of them.

        Blocks of different runs are independent, so pairing them by number keeps intervals valid.
        """
        names = [name for name in self._names if all(name in part.slowest for part in parts)]
        if len(parts) < 2 or len(names) < 2:
            return None
        whole = BenchmarkSet(WHOLE, metrics=list(_METRICS))
        for name in self._names:
            failures = (failure for part in parts for failure in part.failures[name])
            whole.failures[name] = list(dict.fromkeys(failures))
        suites = dict.fromkeys(part.suite for part in parts)
        for name in names:
            whole.slowest[name] = _slowest(part.slowest[name] for part in parts)
            for metric in _METRICS:
                by_suite = [[p.logs[name, metric] for p in parts if p.suite == s] for s in suites]
                whole.logs[name, metric] = LogRatios.mean(list(map(LogRatios.mean, by_suite)))
        whole.basis = ["Each suite has equal weight, shared among its sizes and thread counts."]
        whole.basis += [line for part in parts for line in part.basis]
        whole.warnings = list(dict.fromkeys(line for part in parts for line in part.warnings))
        return whole

    def fill(self, candidate: Candidate, benchmarks: BenchmarkSet) -> None:
        name = candidate.name
        if name == BASELINE and name in benchmarks.slowest:  # its ratio is 1 by definition
            candidate.costs = dict.fromkeys(benchmarks.metrics, Interval(1, 1, 1))
        elif name in benchmarks.slowest:
            candidate.slowest = benchmarks.slowest[name]
            candidate.costs = {
                metric: logs.interval(self._level)
                for metric in benchmarks.metrics
                if (logs := benchmarks.logs.get((name, metric)))
            }
        candidate.time, candidate.memory = map(candidate.costs.get, _METRICS)
        if failed := benchmarks.failures.get(name):
            candidate.faults.append(f"failed on {listed(failed)}")
        elif not candidate.time:
            partly = " on these benchmarks" if name in self._names else ""
            candidate.gaps.append(f"cost not measured{partly}")
