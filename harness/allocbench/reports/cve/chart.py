"""The matrix of CVE cases, as a figure."""

from collections import defaultdict
from collections.abc import Sequence

from allocbench.measure.cve.analysis import CveBatch
from allocbench.model.samples import Status
from allocbench.render import grid
from allocbench.render.figures import Gap
from allocbench.render.report import Figure

_SECTIONS = ("Real releases", "Models", "Generic models")


def name_of(batch: CveBatch) -> str:
    variant = batch.job.spec.variant
    return f"{batch.job.case}:{variant}" if variant else batch.job.case


def _cell(batch: CveBatch | None) -> grid.Shares | Gap:
    if batch is None or batch.sample.status is Status.UNAVAILABLE:
        return Gap("not run", failed=False)
    stopped, survived = batch.stop_rate, batch.rate
    if not stopped or not survived:
        return Gap("invalid")
    return grid.Shares(stopped.value, survived.value, number=stopped.value)


def figures(
    batches: Sequence[CveBatch], labels: Sequence[str], width: float | None = None
) -> list[Figure]:
    cases: dict[tuple[int, str], dict[str, CveBatch]] = defaultdict(dict)
    for batch in batches:
        section = 0 if batch.case.real else 2 if batch.case.generic else 1
        cases[section, name_of(batch)][batch.allocator] = batch
    rows = [
        grid.Row(name, [_cell(found.get(label)) for label in labels], _SECTIONS[section])
        for (section, name), found in sorted(cases.items(), key=lambda item: item[0][0])
    ]
    caption = (
        "Each cell divides a case's valid trials, and its number is the percentage stopped. "
        "Models are small programs with the published bug's sizes and order; in generic models "
        "those are not from a source."
    )
    return [grid.figure("cves", rows, labels, width, "CVE cases", caption)] if rows else []
