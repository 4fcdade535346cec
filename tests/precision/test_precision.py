"""Sweeps, the control, and runs that decide for themselves when to stop."""

import json
import math
import random

import pytest

import recording
from allocbench.allocators import specs
from allocbench.base.errors import UserError
from allocbench.measure.cost import stopping
from allocbench.measure.cost.analysis import margin
from allocbench.model.allocators import Allocator
from allocbench.model.cost import BenchmarkCase, CostSettings
from allocbench.stats import ratios
from allocbench.stats.interval import CONFIDENCE

pytestmark = pytest.mark.system


def test_a_sweep_is_every_combination():
    chosen = specs.select(["s2malloc:nearby=0|2|4"])[1:]
    assert [(a.label, a.options["nearby"]) for a in chosen] == [
        (f"s2malloc:nearby={value}", value) for value in "024"
    ]
    chosen = specs.select([r"g=glibc:env.A=1|2,env.B=x\|y,env.C=3|4|3"])[1:]
    assert [a.label for a in chosen] == [f"g:env.A={a},env.C={c}" for a in "12" for c in "34"]
    assert chosen[-1].env == {"A": "2", "B": "x|y", "C": "4"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s2malloc:nearby=2|many", "nearby"),
        ("s2malloc:nearby=2|", "nearby"),
        ("glibc:" + ",".join(f"env.V{n}=0|1" for n in range(60)), "more than 256"),
    ],
    ids=["value", "empty", "size"],
)
def test_a_bad_sweep_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        specs.select([text])


def coverage(noise, level, trials=4000):
    """How often the interval holds the true ratio of 1, in runs that stop within 2%."""
    rng, held = random.Random(1), 0
    for _ in range(trials):
        logs = [rng.gauss(0, noise) for _ in range(stopping.FEWEST_BLOCKS)]
        while margin(ratio := recording.ratio_of(logs, level)) > 0.02:
            logs.append(rng.gauss(0, noise))
        held += ratio.holds(1)
    return held / trials


@pytest.mark.parametrize("noise", [0.01, 0.02, 0.03, 0.04, 0.06])
def test_intervals_keep_their_coverage_under_the_stopping_rule(noise):
    margin = 2 * math.sqrt(0.95 * 0.05 / 4000)
    assert 0.95 - margin < coverage(noise, ratios.SEQUENTIAL_CONFIDENCE) < 0.98


def test_ordinary_intervals_would_not():
    assert coverage(0.035, CONFIDENCE) < 0.935


@pytest.fixture
def scored(tmp_path):
    """A benchmark that scores 100, or under NOISY a number that swings until its 12th run."""
    (tmp_path / "score.sh").write_text(
        f'[ "$NOISY" ] || exec echo 100\necho >> "{tmp_path}/count"\n'
        f'n=$(wc -l < "{tmp_path}/count")\necho $((n < 12 ? 90 + n % 2 * 20 : 100))\n'
    )
    (tmp_path / "s.toml").write_text(
        '[benchmarks.b]\ncommand = "sh {here}/score.sh"\n'
        "score = { pattern = '\\d+', better = 'higher' }\n"
    )
    return ("run", "--suite", "s.toml", "-a", "noisy=glibc:env.NOISY=1")


def score(allocbench, label="noisy"):
    rows = allocbench.rows("out")
    return next(row for row in rows if (row["allocator"], row["metric"]) == (label, "score"))


def test_a_run_stops_at_the_first_round_that_is_precise_enough(allocbench, scored, tmp_path):
    command = (*scored, "--precision", "4%", "--control")
    report = allocbench(*command, "--out", "out").stdout
    row = score(allocbench)
    blocks = int(row["n"])
    assert blocks > stopping.FEWEST_BLOCKS
    assert f"Stopped after {blocks} blocks: every interval" in report
    assert f"interval, {blocks} blocks" in report
    assert "Incomplete" not in report
    assert float(score(allocbench, "control")["ratio"]) == 1

    path = tmp_path / "out/samples.jsonl"
    stored = path.read_text()
    timed = [s for s in map(json.loads, stored.splitlines()) if s["pass"] == "time"]
    logs = [math.log(100 / s["metrics"]["score"]) for s in timed if s["allocator"] == "noisy"]
    last, before = (
        recording.ratio_of(some, ratios.SEQUENTIAL_CONFIDENCE) for some in (logs, logs[:-1])
    )
    assert margin(last) <= 0.04 < margin(before)
    assert float(row["ci_high"]) == pytest.approx(last.high, rel=1e-4)

    allocbench(*command, "--resume", "out")
    (tmp_path / "out/stop.json").unlink()  # as if killed just before it was written
    assert "Incomplete" not in allocbench("run", "--resume", "out").stdout
    assert path.read_text() == stored


def test_a_budget_ends_a_run_that_is_not_precise_enough(allocbench, scored, tmp_path):
    report = allocbench(
        *scored, "--precision", "0.001%", "--budget", "0.001s", "--out", "out"
    ).stdout
    assert score(allocbench)["n"] == "2"
    assert "overrun the budget" in report
    (tmp_path / "out/stop.json").write_text('{"after": "nothing"}')
    assert "stop.json:1: damaged" in allocbench.refuses("report", "out")


@pytest.mark.parametrize(("blocks", "stops"), [(7, False), (8, True)])
def test_a_budget_foresees_the_trials_of_every_eighth_round(blocks, stops):
    glibc = Allocator("glibc", "glibc", "system")
    cases, settings = [BenchmarkCase("s", "a", [])], CostSettings({}, budget=blocks + 4)
    plan = recording.cost_plan(cases, [glibc], blocks, watched=1, settings=settings)

    def fields_of(job):
        elapsed = 0 if job.spec.pass_ != "time" else 3 if job.spec.block == 1 else 1
        return {"elapsed": elapsed, "metrics": {"time": 1}}

    assert ("overrun" in stopping.enough(recording.made_up(plan, fields_of))) == stops


@pytest.mark.parametrize(
    "flags",
    [("--precision", "0.02"), ("--precision", "0%"), ("--budget", "soon"), ("--budget", "")],
)
def test_bad_targets_are_refused(allocbench, flags):
    assert flags[0] in allocbench.refuses("run", *flags)
