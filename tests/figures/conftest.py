"""Stored runs of made-up samples, so that what a figure must show is known."""

import random

import pytest

import recording
from allocbench.measure.protect import catalogue
from allocbench.model.allocators import Allocator
from allocbench.model.cost import BenchmarkCase, Metric
from allocbench.model.plan import Block, Job, Kind, Plan
from allocbench.model.protect import ProbeSpec, ProtectSettings

LATENCIES = {"latency_p50": 1, "latency_p99": 3, "latency_p999": 9}


def _store(folder, plan, sample_of, **provenance):
    return recording.save(folder, recording.made_up(plan, sample_of, **provenance))


def _allocators(labels):
    found = []
    for label in labels:
        name, _, setting = label.partition(":")
        options = dict([setting.split("=", 1)]) if "=" in setting else {}
        found.append(Allocator(label, name, "original", options=options))
    return found


def store_costs(folder, costs, benchmarks="abc", threads=(1,), failing=(), noise=0, **provenance):
    """`costs` maps a label to its factor, or to a function of the benchmark and thread count."""
    declared = {name: Metric("ms", "lower") for name in LATENCIES}
    cases = [
        BenchmarkCase("s", name, [], threads=count, threaded=True, metrics=declared)
        for name in benchmarks
        for count in threads
    ]
    costs, chance = {"glibc": 1} | costs, random.Random(0)
    plan = recording.cost_plan(cases, _allocators(costs), 3)

    def sample_of(job):
        case, cost = plan.cases[job.case], costs[job.allocator]
        if (case.benchmark, job.allocator) in failing and case.threads == threads[-1]:
            return {"status": "timeout", "detail": "it took too long"}
        cost = cost(case.benchmark, case.threads) if callable(cost) else cost
        value = 2 * cost * chance.lognormvariate(0, noise)
        if job.spec.pass_ == "memory":
            timeline = [(cost * n / 10, value * min(n, 20) / 20) for n in range(30)]
            series = {"pages": [(n / 10, pid, n * cost * pid) for n in range(30) for pid in (1, 2)]}
            series["flat"] = [(0, 1, 5), (1, 1, 5)]
            counted = {"series": series} if job.allocator != "glibc" else {}
            return {"metrics": {"memory": value}, "timeline": timeline} | counted
        metrics = dict.fromkeys(("time", "cpu", "max_rss"), value)
        metrics |= {name: value * factor for name, factor in LATENCIES.items()}
        return {"metrics": metrics} if job.spec.pass_ == "time" else {}

    return _store(folder, plan, sample_of, **provenance)


def store_protection(folder, detected, trials=10):
    """`detected` maps a label to how many trials it stops; None makes them all invalid."""
    known = catalogue.cases()
    game = next(name for name, case in known.items() if case.part == "game" and not case.sprays)
    cases = {name: known[name] for name in ("double_free", "overflow_linear", game)}
    blocks = []
    for name, case in cases.items():
        for size in (16, 64):
            spec = ProbeSpec(case.part, size, trials, spray=1)
            blocks.append(Block("", [Job(f"{name}/{size}/{a}", a, name, spec) for a in detected]))
    plan = Plan(
        Kind.PROTECT, "x86_64", 0, _allocators(detected), cases, blocks, ProtectSettings(rounds=50)
    )

    def sample_of(job):
        stops = detected[job.allocator]
        counts = dict.fromkeys(("detected", "faulted", "harmless", "missed", "crashed", "late"), 0)
        if stops is None:
            counts |= {"trials": trials, "invalid": trials}
            return {"metrics": counts, "stops": [], "wins": []}
        counts |= {"trials": trials, "invalid": 0, "detected": stops, "missed": trials - stops}
        ends = {"stops": [(5 * n + 2, 1) for n in range(stops)], "wins": [(1, trials - stops)]}
        return {"metrics": counts} | ends

    return _store(folder, plan, sample_of)


@pytest.fixture
def costs(tmp_path):
    return lambda *given, name="costs", **more: store_costs(tmp_path / name, *given, **more)


@pytest.fixture
def protection(tmp_path):
    return lambda *given, name="stops", **more: store_protection(tmp_path / name, *given, **more)
