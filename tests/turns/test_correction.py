"""Ratios from turns, on simulated and recorded samples whose truth is known."""

import math
import random

import pytest

import recording
from allocbench.base import room
from allocbench.measure.cost.turns.pace import Pace
from allocbench.measure.kinds import analyse
from allocbench.model.allocators import Allocator
from allocbench.model.cost import BenchmarkCase, CostSample, Pass, Turns
from allocbench.model.samples import Status
from allocbench.reports.cost.report import report
from allocbench.stats import turns
from allocbench.stats.ratios import LogRatios

LONG, SHORT = 0.02, 0.0025


def simulated(rng, ratio, bias, blocks, exponent=-0.7, noise=0.02):
    """`bias` is that of the timed blocks, on the log scale."""

    def readings(length, count):
        mean = math.log(ratio) + bias * (length / LONG) ** exponent
        return [(length, rng.gauss(mean, noise)) for _ in range(count)]

    part = turns.corrected(readings(LONG, blocks), readings(SHORT, math.ceil(blocks / 8)))
    return LogRatios([], [(1, part)])


@pytest.mark.parametrize(
    ("ratio", "bias", "blocks", "exponent"),
    [
        (1, 0, 3, -0.7),
        (1, 0, 5, -0.7),
        (1, 0, 30, -0.7),
        (1.02, -0.002, 20, -0.7),
        (1.9, -0.06, 5, -0.7),
        (1.9, -0.06, 30, -0.6),
        (1.9, -0.06, 30, -1),
        (1.3, 0.03, 5, -1),
    ],
)
def test_intervals_hold_the_undisturbed_ratio(ratio, bias, blocks, exponent):
    """They do so under other laws too, while the bias is well under twice the correction."""
    rng = random.Random(blocks)
    found = [simulated(rng, ratio, bias, blocks, exponent).interval() for _ in range(1000)]
    held = sum(interval.holds(ratio) for interval in found) / len(found)
    assert held > 0.93
    assert bias or held < 0.995


@pytest.mark.parametrize("blocks", [1, 5])
def test_a_bias_that_follows_the_law_is_removed(blocks):
    logs = simulated(random.Random(0), 1.9, -0.06, blocks, noise=1e-9)
    assert logs.interval().value == pytest.approx(1.9)
    assert logs.correction == pytest.approx(0.06)


def test_one_stalled_trial_does_not_hide_a_small_cost():
    timed = [(0.01, 0.02 + noise) for noise in (-0.01, 0, 0.01) * 3]
    part = turns.corrected(timed, [(SHORT, 0.02), (SHORT, 0.15)])
    assert LogRatios([], [(1, part)]).interval().low > 1


@pytest.mark.parametrize(("short", "surprised"), [(1.51, False), (1.4, True), (1.6, True)])
def test_a_trial_that_departs_from_its_block_is_repeated(short, surprised):
    pace = Pace()
    for label, seconds, ratio in (("glibc", 2, 1), ("mine", 3, short)):
        sample = CostSample("", label, "", Status.OK, metrics={"time": seconds}, pass_=Pass.TIME)
        sample.turns = Turns(LONG, short={"time": ratio})
        pace.learn(sample)
    assert pace.is_surprised("time") is surprised


def test_a_geometric_mean_of_ties_covers_95_percent():
    rng = random.Random(2)
    means = [LogRatios.mean([simulated(rng, 1, 0, 5) for _ in range(7)]) for _ in range(1000)]
    assert 0.93 < sum(mean.interval().holds(1) for mean in means) / len(means) < 0.99


def recorded(own_baseline=None):
    """In `a`, which takes turns, those double every time. `b` is serial. `mine` costs 1.5 times."""
    cases = [BenchmarkCase("s", name, []) for name in "ab"]
    allocators = [Allocator("glibc", "glibc", "system"), Allocator("mine", "mine", "original")]

    def fields_of(job):
        cost = 1.5 if job.allocator == "mine" else 1
        if job.spec.pass_ is not Pass.TIME:
            return {"metrics": {} if job.spec.pass_ is Pass.WARM_UP else {"memory": 9}}
        if job.case == cases[1].key:
            return {"metrics": {"time": cost}, "obstacle": "writes to log"}
        record = {"seconds": LONG}
        if job.spec.block == 1:
            record |= {"alone": {"time": cost}, "short": {"time": cost}, "short_seconds": SHORT}
        if own_baseline and job.allocator == "mine":
            record["baseline"] = {"time": 2 * own_baseline}
            cost *= own_baseline
        return {"metrics": {"time": 2 * cost}, "turns": record}

    return report(analyse(recording.made_up(recording.cost_plan(cases, allocators, 3), fields_of)))


@pytest.mark.parametrize("own_baseline", [None, 7])
def test_values_are_undisturbed_and_ratios_stay_within_their_group(own_baseline):
    found = recorded(own_baseline)
    rows = found.frame.query("metric == 'time' and allocator == 'mine'").set_index("benchmark")
    assert rows.ratio.tolist() == pytest.approx([1.5] * 3)
    assert rows.value["a"] == pytest.approx(1.5)
    assert rows.timing.to_dict() == {"a": "turns", "b": "serial", "geomean": "mixed"}
    assert "Timed serially, because it writes to log: b." in found.notes


def pace_of(mib):
    pace = Pace()
    for label, peak in mib.items():
        pace.learn(CostSample("", label, "", Status.OK, metrics={"memory": peak}))
    return pace


def test_groups_fit_in_memory_and_each_holds_the_baseline():
    mib = {"glibc": 1000, "a": 1000, "b": 1000, "c": 2000}
    assert pace_of(mib).groups(list(mib), 9000, 1) == ([list(mib)], True)
    split = [["glibc", "a", "b"], ["glibc", "c"]]
    assert pace_of(mib).groups(list(mib), 4000, 1) == (split, True)
    assert not pace_of(mib).groups(list(mib), 3000, 1)[1]


def test_the_tightest_cgroup_above_us_limits_memory(tmp_path):
    for name, limit in (("jobs", 2**30), ("jobs/ours", "max")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "memory.max").write_text(f"{limit}\n")
        (tmp_path / name / "memory.stat").write_text(f"anon {2**28}\nfile {2**29}\nshmem 0\n")
    assert list(room._cgroup_rooms("0::/jobs/ours\n", tmp_path)) == [768]
