"""Decides when a run with --precision or --budget has measured enough."""

from allocbench.measure.cost.analysis import CostAnalysis
from allocbench.measure.cost.turns.timer import TRIAL_EVERY
from allocbench.model.cost import CostRun, Pass

FEWEST_BLOCKS = 5  # the width of an interval is not trusted before this many
FEWEST_BLOCKS_ON_BUDGET = 2  # fewer blocks give no interval at all


def enough(run: CostRun) -> str:
    """Return the reason to stop after the round that has just finished, or "" to go on."""
    settings, analysis = run.plan.settings, CostAnalysis(run)
    timed = [sample for sample in analysis.samples if analysis.spec(sample).pass_ is Pass.TIME]
    blocks = max(analysis.spec(sample).block for sample in timed)
    stopped, reached = f"Stopped after {blocks} blocks", analysis.widest_margin()
    if len(analysis.failures) == len(analysis.cases) * len(analysis.labels):
        return f"{stopped}: everything failed."
    if precision := settings.precision:
        if reached is None:
            return f"{stopped}: there is no interval to narrow."
        if reached <= precision and blocks >= settings.fewest:
            return f"{stopped}: every interval on time or score is within ±{precision * 100:g}%."
    # This counts the samples' own time, so that a pause before --resume costs nothing.
    spent = sum(sample.elapsed for sample in analysis.samples)
    coming = sum(sample.elapsed for sample in timed) / blocks
    if blocks % TRIAL_EVERY == 0:  # in turns, the next round has trials, as the first one had
        coming = max(coming, sum(s.elapsed for s in timed if analysis.spec(s).block == 1))
    if settings.budget and spent + coming > settings.budget:
        return f"{stopped}: another would overrun the budget of {settings.budget:g} s."
    return ""
