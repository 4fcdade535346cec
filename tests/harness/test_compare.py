"""The regression gate, on recorded samples whose right answers are known, and on a real change."""

import itertools
import json
import math
import random
import resource
from dataclasses import replace
from functools import partial

import pytest

import recording
from allocbench import UserError
from allocbench.measure.cost import stopping
from allocbench.measure.cost.analysis import margin
from allocbench.model.allocators import Allocator
from allocbench.model.cost import BenchmarkCase, Metric, Step
from allocbench.model.plan import Kind
from allocbench.render import formats
from allocbench.reports.compare import changes, matching
from allocbench.reports.compare import report as reporting
from allocbench.stats import ratios
from recording import HOST


def simulated(cost=2, *, seconds=1, noise=0, rng=None, names="ab", blocks=5, case=None, **other):
    """A run in which `mine` takes `cost` times as long as glibc; a dict gives it by benchmark."""
    cases = [replace(BenchmarkCase("s", name, []), **case or {}) for name in names]
    label, failing, rng = (
        other.pop("label", "mine"),
        other.pop("failing", ()),
        rng or random.Random(1),
    )
    allocators = [Allocator("glibc", "glibc", "system"), Allocator(label, "mine", "original")]
    fields = {name: other.pop(name) for name in ("arch", "needs") if name in other}
    plan = recording.cost_plan(cases, allocators, blocks, min(blocks, 3), **fields)

    def fields_of(job):
        case, measured = plan.cases[job.case], job.spec.pass_
        value = seconds * (1 + job.spec.block) * math.exp(rng.gauss(0, noise))  # with drift
        if (case.benchmark, job.allocator) in failing and job.spec.block == 2:
            return {"status": "signal", "detail": "killed by SIGABRT"}
        if job.allocator == label and measured == "time":
            value *= cost[case.benchmark] if isinstance(cost, dict) else cost
        if measured == "time" and case.metrics:
            return {"metrics": {"time": 5, "score": 100 / value}}
        return {"metrics": {} if measured == "warm-up" else {str(measured): value}}

    kind = Kind(other.pop("kind", "run"))
    return replace(recording.made_up(plan, fields_of, **other), plan=replace(plan, kind=kind))


def compared(old, new, limit=0.05, labels=(), metrics=("time", "memory"), strict=False):
    comparison = changes.compare(matching.match(old, new, labels, metrics), limit)
    return reporting.report(comparison, strict)


def column(report, name, metric="time"):
    rows = report.frame[report.frame.metric == metric]
    return dict(zip(rows.benchmark, rows[name], strict=True))


@pytest.fixture
def saved(tmp_path):
    return lambda name, run: recording.save(tmp_path / name, run).name


def test_each_verdict():
    costs = {"a": 3, "b": 1, "c": 2.04, "d": 2.1}
    report = compared(simulated(names=costs), simulated(costs, names=costs, noise=0.002))
    assert column(report, "verdict") == {
        "a": "regressed",
        "b": "improved",
        "c": "within-limit",
        "d": "unresolved",
        "geomean": "improved",
    }
    expected = {name: cost / 2 for name, cost in costs.items()}
    expected["geomean"] = math.prod(expected.values()) ** 0.25
    assert column(report, "change") == pytest.approx(expected, rel=0.005)
    assert report.failed


def test_a_slower_machine_is_no_regression():
    report = compared(simulated(), simulated(seconds=3, host=HOST | {"cpu": "another"}), limit=0)
    assert set(report.frame.verdict) == {"within-limit"}
    assert not report.failed
    assert "and is another" in report.warnings[0]


def test_a_lower_score_is_a_higher_cost():
    scored = {"metrics": {"score": Metric("ops/s", "higher")}}
    report = compared(simulated(case=scored), simulated(3, case=scored))
    assert column(report, "change", "score") == pytest.approx({"a": 1.5, "b": 1.5})


@pytest.mark.parametrize("unsure", [{"noise": 0.5}, {"blocks": 1}, {"blocks": 2, "noise": 2}])
def test_unresolved_fails_only_when_asked(unsure):
    runs = simulated(**unsure), simulated(2.4, **unsure)
    report = compared(*runs)
    assert set(report.frame.verdict) == {"unresolved"}
    assert "--repeat" in report.warnings[0]
    assert (report.failed, compared(*runs, strict=True).failed) == (False, True)


@pytest.mark.parametrize(
    ("then", "now", "verdict", "failed"),
    [
        (None, "mine", "newly-failing", True),
        (None, "glibc", "newly-failing", True),
        ("glibc", "mine", "newly-failing", True),
        ("mine", "mine", "still-failing", False),
        ("mine", None, "fixed", False),
    ],
)
def test_failures(then, now, verdict, failed):
    old, new = (
        simulated({"a": 9, "b": 2, "c": 2}, names="abc", failing=[("a", a)]) for a in (then, now)
    )
    report = compared(old, new)
    assert (column(report, "verdict")["a"], report.failed) == (verdict, failed)
    assert column(report, "change")["geomean"] == pytest.approx(1)
    assert (f"{now} now fails on a: killed by SIGABRT." in report.notes) == failed


def test_the_mean_covers_the_same_benchmarks_on_both_sides():
    report = compared(simulated({"a": 2, "b": 2, "c": 0.1}, names="abc"), simulated())
    assert column(report, "change") == pytest.approx({"a": 1, "b": 1, "geomean": 1})
    assert "s/c/t1" in report.warnings[0]


@pytest.mark.parametrize(
    ("unlike", "message"),
    [
        ({"memory_method": "polled"}, "memory method was traced and is polled"),
        ({"arch": "aarch64"}, "architecture was x86_64 and is aarch64"),
        ({"host": HOST | {"page_size": 1}}, "page size was"),
        ({"emulated": True}, "emulated"),
        ({"kind": "check"}, "kind 'check'"),
        ({"case": {"threads": 2}}, "thread count of a was 1 and is 2"),
        ({"case": {"size": "large"}}, "size of a was none and is large"),
        ({"case": {"steps": [Step(["other"])]}}, "s/a/t1 has changed its command"),
        ({"case": {"metrics": {"score": Metric("", "higher")}}}, "changed its score"),
        ({"names": "xy"}, "no benchmark in common"),
        ({"label": "other"}, "has mine and folder has other"),
    ],
)
def test_unlike_runs_are_refused_by_name(unlike, message):
    with pytest.raises(UserError, match=message):
        compared(simulated(), simulated(**unlike))


def test_what_makes_no_difference_is_not_refused():
    assert not compared(simulated(), simulated(memory_method="polled"), metrics=["time"]).failed
    old, new = (
        simulated(case={"steps": [Step([f"{tree}/bin/a"])]}, needs=[tree]) for tree in ("/é", "/y")
    )
    assert not compared(old, new).failed


def test_a_benchmark_that_has_vanished_is_unresolved():
    old, new = simulated(names="abc"), simulated(names="ab")
    assert not compared(old, new).failed
    assert not compared(new, old, strict=True).failed
    report = compared(old, new, strict=True)
    assert report.failed
    assert "s/c/t1 missing from the new run" in report.notes[-1]


def test_a_full_disk_leaves_the_old_report(allocbench, saved, tmp_path):
    """A limit on the size of files fails a write half way, as a full disk does."""
    (path := tmp_path / "report.csv").write_text("old")
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100, 100))
    limited = {"preexec_fn": limit, "env": {"PYTHONDONTWRITEBYTECODE": "1"}}
    refusal = allocbench.refuses("report", saved("run", simulated()), "-o", path, **limited)
    assert refusal.endswith(f"{path}: File too large")
    assert path.read_text() == "old"
    assert sorted(each.name for each in tmp_path.iterdir()) == ["report.csv", "run"]
    assert "geomean" in allocbench("report", "run", "-o", "/dev/stdout").stdout


def test_an_unfinished_run_cannot_pass():
    run = simulated()
    with pytest.raises(UserError, match="1 of 34 jobs"):
        compared(run, replace(run, samples=run.samples[:-1]))


@pytest.mark.parametrize("name", formats.names())
def test_every_format(name):
    report = compared(simulated(), simulated(3, failing=[("b", "mine")]))
    text = formats.find(name).render([report], to_stdout=False)
    assert "regressed" in text
    assert "newly-failing" in text


def test_the_command_line(allocbench, saved, tmp_path):
    runs = saved("old", simulated()), saved("new", simulated(2.2))
    assert "Passed with a limit of 10%" in allocbench("compare", *runs, "--fail-above=10%").stdout
    done = allocbench("compare", *runs, "--fail-above", "5%", "-o", "gate.json", status=1)
    assert "Failed with a limit of 5%: 3 regressed, 3 within-limit." in done.stderr
    assert json.loads((tmp_path / "gate.json").read_text())[0]["change"] == pytest.approx(1.1)
    assert "such as 5%" in allocbench.refuses("compare", *runs, "--fail-above", "5")
    assert "never overwritten" in allocbench.refuses("compare", *runs, "-o", "old/run.json")
    assert "'memory'?" in allocbench.refuses("compare", *runs, "--metric", "memroy")
    assert "'mine'?" in allocbench.refuses("compare", *runs, "-a", "mien")


@pytest.mark.system
def test_a_real_regression(allocbench, tmp_path):
    (tmp_path / "grow.pl").write_text('$x = "x" x $ENV{MIB}; $x x= 1 << 20;')
    for name, mib in (("old", 16), ("new", 64)):
        flags = ("-a", f"mine=glibc:env.MIB={mib}", "--repeat", 3, "--out", name)
        allocbench("run", *flags, "--", "perl", "grow.pl", env={"MIB": "16"})
    said = allocbench("compare", "old", "new", "--metric", "memory", status=1).stdout
    assert "1 regressed" in said
    assert "MIB from 16 to 64" in said


def blocks_of(rng, noise, count, level):
    return recording.ratio_of([rng.gauss(0, noise) for _ in range(count)], level)


@pytest.mark.parametrize(
    ("counts", "noises"),
    list(itertools.product([(2, 10), (3, 3), (5, 5)], [(1, 1), (5, 1), (1, 5)])),
)
def test_the_interval_holds_the_true_change(counts, noises):
    rng, trials = random.Random(1), 4000

    def holds():
        sides = (blocks_of(rng, s / 100, n, 0.95) for s, n in zip(noises, counts, strict=True))
        return ratios.quotient(*sides).holds(1)

    assert sum(holds() for _ in range(trials)) / trials >= 0.95 - 2 * math.sqrt(0.0475 / trials)


@pytest.mark.parametrize("noise", [0.02, 0.04])
def test_it_does_so_for_runs_that_stop_when_precise_enough(noise):
    rng, trials, level = random.Random(1), 2000, ratios.gate_confidence(5)

    def stopped():
        logs = [rng.gauss(0, noise) for _ in range(stopping.FEWEST_BLOCKS)]
        while margin(recording.ratio_of(logs, ratios.SEQUENTIAL_CONFIDENCE)) > 0.02:
            logs.append(rng.gauss(0, noise))
        return recording.ratio_of(logs, ratios.sequential(level))

    held = sum(ratios.quotient(stopped(), stopped()).holds(1) for _ in range(trials))
    assert held / trials >= level - 2 * math.sqrt(level * (1 - level) / trials)


def alarms(cost, noises, trials):
    """How often the gate fails when `mine` goes from 2 to `cost` on six benchmarks."""
    rng, count = random.Random(1), 0
    for _ in range(trials):
        old, new = (
            simulated(c, noise=noise, rng=rng, names="abcdef")
            for c, noise in zip((2, cost), noises, strict=True)
        )
        found = changes.compare(matching.match(old, new, (), ["time"]), 0.05).changes
        count += any(change.verdict == changes.Trend.REGRESSED for change in found)
    return count / trials


def test_noise_seldom_fails_the_gate_even_at_the_limit():
    # One quiet side is the worst case: the interval is then exact, with nothing to spare.
    assert 0 < alarms(2.1, (0, 0.05), 400) <= 0.05 + 2 * math.sqrt(0.0475 / 400)


def test_a_real_change_fails_it():
    assert alarms(2.4, (0.02, 0.02), 50) >= 0.95
