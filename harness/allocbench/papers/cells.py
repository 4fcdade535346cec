"""Writes measured figures as the papers print theirs."""

from collections.abc import Callable

from allocbench.measure.cost.analysis import Estimate
from allocbench.measure.cve.analysis import CveBatch
from allocbench.measure.trials.analysis import AnyBatch
from allocbench.model.samples import Status
from allocbench.model.trials import Outcome
from allocbench.render.cells import ABSENT, NOISE_MARK, number, percent, ratio_cell
from allocbench.render.report import Cell
from allocbench.reports.common import status_cell


def _lacking(estimate: Estimate | None) -> Cell:
    return ABSENT if not estimate or estimate.status is Status.OK else status_cell(estimate.status)


def value(estimate: Estimate | None, factor: float = 1, whole: bool = False) -> Cell:
    if estimate is None or estimate.value is None:
        return _lacking(estimate)
    figure = estimate.value * factor
    return Cell(f"{figure:,.0f}" if whole else number(figure))


def overhead(
    estimate: Estimate | None, excess: Callable[[float], float] = lambda ratio: ratio - 1
) -> Cell:
    """Write a cost ratio as the percentage by which it exceeds the baseline."""
    if estimate is None or estimate.ratio is None:
        return _lacking(estimate)

    def written(cost: float) -> str:
        return f"{100 * excess(cost):z,.{0 if abs(excess(cost)) >= 1 else 1}f}"

    found = estimate.ratio
    mark = NOISE_MARK if found.holds(1) else ""
    return Cell(f"{mark}{written(found.value)}%", " to ".join(map(written, found.bounds or ())))


def ratio(estimate: Estimate | None) -> Cell:
    return ratio_cell(estimate.ratio) if estimate and estimate.ratio else _lacking(estimate)


def outcomes(batch: AnyBatch | None) -> Cell:
    """List the outcomes of a batch of trials, starting with the commonest."""
    if batch is None:
        return ABSENT
    counts = batch.counts
    if not counts.trials:
        return status_cell(batch.sample.status)
    seen = sorted(filter(counts.__getitem__, Outcome), key=counts.__getitem__, reverse=True)
    return Cell(", ".join(f"{percent(counts[each] / counts.trials)} {each}" for each in seen))


def case_kind(batch: CveBatch | None) -> Cell:
    """Say what stood in for a paper's vulnerable program."""
    if batch is None:
        return ABSENT
    return Cell("generic model" if batch.case.generic else batch.case.kind)
