"""The matrix of CVE cases, as a figure."""

from collections.abc import Sequence

from allocbench.analyse import rates
from allocbench.cves.manifest import REAL
from allocbench.plan import Sample
from allocbench.render import grid
from allocbench.render.figures import Gap
from allocbench.render.report import Figure

_SECTIONS = ("Real releases", "Models", "Generic models")


def _cell(sample: Sample | None) -> grid.Shares | Gap:
    if sample is None or sample["status"] == "unavailable":
        return Gap("not run", failed=False)
    stopped, survived = rates.stop_rate(sample["metrics"]), rates.rate(sample["metrics"])
    return grid.Shares(stopped.value, survived.value) if stopped and survived else Gap("invalid")


def figures(
    samples: Sequence[Sample], labels: Sequence[str], width: float | None = None
) -> list[Figure]:
    cases: dict[tuple[int, str], dict[str, Sample]] = {}
    for sample in samples:
        section = 0 if sample["kind"] == REAL else 2 if sample["generic"] else 1
        name = f"{sample['case']}:{sample['variant']}" if sample["variant"] else sample["case"]
        cases.setdefault((section, name), {})[sample["allocator"]] = sample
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
