"""When a run with --precision or --budget has measured enough."""

from collections.abc import Iterator

from allocbench.analyse.stats import Ratio
from allocbench.kinds.run import passes
from allocbench.kinds.run.summary import Summary
from allocbench.store import Run

FEWEST_BLOCKS = 5  # before an interval's width is believed
FEWEST_BLOCKS_ON_BUDGET = 2  # so that there is an interval at all


def width(ratio: Ratio) -> float:
    """How far the interval reaches above its ratio, as a fraction of it."""
    return float("inf") if ratio.high is None else ratio.high / ratio.value - 1


def _ratios(summary: Summary) -> Iterator[Ratio]:
    for key in summary.cases:
        for label in summary.labels[1:]:
            if ratio := summary.shown(key, label, "time").ratio:
                yield ratio


def widest(summary: Summary) -> float | None:
    """Of the intervals on time or score. None if failures have left none."""
    return max(map(width, _ratios(summary)), default=None)


def enough(run: Run) -> str:
    """Why to stop now, after a whole round of blocks, or nothing."""
    settings, summary = run.plan.settings, Summary(run)
    timed = [sample for sample in summary.samples if sample["pass"] == passes.TIME]
    blocks = max(sample["block"] for sample in timed)
    stopped, reached = f"Stopped after {blocks} blocks", widest(summary)
    if all((key, label) in summary.failures for key in summary.cases for label in summary.labels):
        return f"{stopped}: everything failed."
    if precision := settings["precision"]:
        if reached is None:
            return f"{stopped}: there is no interval to narrow."
        if reached <= precision and blocks >= settings["fewest"]:
            return f"{stopped}: every interval on time or score is within ±{precision * 100:g}%."
    # The samples' own time, not the clock's, so that a pause before --resume costs nothing.
    spent = sum(sample["elapsed"] for sample in summary.samples)
    if spent + sum(sample["elapsed"] for sample in timed) / blocks > settings["budget"]:
        return f"{stopped}: another would overrun the budget of {settings['budget']:g} s."
    return ""
