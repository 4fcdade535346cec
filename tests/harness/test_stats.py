import math
import random

import pytest

import recording
from allocbench.measure.cost.plan import schedule
from allocbench.stats.interval import Interval
from allocbench.stats.ratios import LogRatios


def test_the_interval_is_students_t():
    ratio = recording.ratio_of([0.1, 0.2, 0.3, 0.4, 0.5])
    margin = 2.776445 * math.sqrt(0.025 / 5)  # t(0.975, 4) from the tables
    expected = [math.exp(0.3 + sign * margin) for sign in (0, -1, 1)]
    assert [ratio.value, ratio.low, ratio.high] == pytest.approx(expected)


def test_one_block_has_no_interval():
    assert recording.ratio_of([0.0]) == Interval(1.0, None, None)


def noisy_logs(rng, blocks, true_ratio):
    """Drift that hits a whole block, jitter on each run, and now and then a slow one."""
    drift = [rng.lognormvariate(0, 0.3) for _ in range(blocks)]

    def runs(cost):
        spikes = rng.choices([1, 1.15], [9, 1], k=blocks)
        return {n: cost * drift[n] * rng.lognormvariate(0, 0.08) * spikes[n] for n in range(blocks)}

    return LogRatios.paired(runs(true_ratio), runs(1))


@pytest.mark.parametrize("blocks", [2, 3, 5, 20])
def test_intervals_cover_95_percent(blocks):
    rng, trials = random.Random(blocks), 4000
    ratios = [noisy_logs(rng, blocks, 1.3).interval() for _ in range(trials)]
    assert sum(r.low <= 1.3 <= r.high for r in ratios) / trials == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize(
    ("blocks", "most"), [((5, 5, 5), 0.962), ((5, 6, 6), 0.975), ((3, 4, 10), 0.995)]
)
def test_intervals_of_the_geometric_mean_cover_95_percent(blocks, most):
    """With unequal numbers of blocks, as in an unfinished run, they err on the wide side."""
    rng, trials = random.Random(1), 3000
    means = [
        LogRatios.mean([noisy_logs(rng, n, r) for n, r in zip(blocks, (1, 2, 4), strict=True)])
        for _ in range(trials)
    ]
    assert 0.938 < sum(mean.interval().holds(2) for mean in means) / trials < most


def test_blocks_are_complete_shuffled_and_repeatable():
    labels = ["glibc", "a", "b"]

    def blocks(seed):
        return schedule(["x", "y"], labels, {"memory": 1, "time": 30}, random.Random(seed))

    assert [[job.spec.pass_ for job in block.jobs] for block in blocks(1)[:2]] == [["warm-up"]] * 2
    orders = [tuple(job.allocator for job in block.jobs) for block in blocks(1)[2:]]
    assert len(orders) == 62
    assert all(sorted(order) == sorted(labels) for order in orders)
    assert len(set(orders)) == 6
    assert blocks(1) == blocks(1) != blocks(2)
