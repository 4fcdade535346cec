"""The table of the heap's layout measures."""

import math

import pandas as pd

from allocbench.measure.protect.analysis import ProtectAnalysis
from allocbench.measure.protect.layout import LIMITS, MIXED_SIZES
from allocbench.model.protect import LayoutMeasure, LayoutSample
from allocbench.render.cells import ABSENT
from allocbench.render.report import Cell, Table

_ONE_IN = f"(1 in {len(MIXED_SIZES)})"
# Each measure's heading, unit and format.
_MEASURES = {
    LayoutMeasure.ENTROPY: ("allocation entropy", "bits", ".1f"),
    LayoutMeasure.REUSE_DELAY: ("median reuse delay", "allocations", ",.0f"),
    LayoutMeasure.IMMEDIATE_REUSE: ("reused by the next allocation", "share", ".1%"),
    LayoutMeasure.ADJACENCY: ("consecutive blocks adjacent", "share", ".1%"),
    LayoutMeasure.GUARD_DENSITY: ("inaccessible pages among blocks", "share", ".1%"),
    LayoutMeasure.SIZE_FROM_NEIGHBOURS: (f"size guessed from neighbours {_ONE_IN}", "share", ".1%"),
    LayoutMeasure.SIZE_FROM_ALIGNMENT: (f"size guessed from alignment {_ONE_IN}", "share", ".1%"),
}


def frame(analysis: ProtectAnalysis) -> pd.DataFrame:
    rows = [
        (
            name,
            size,
            label,
            _MEASURES[name][1],
            sample.metrics[name],
            min(each),
            max(each),
            len(each),
        )
        for (size, label), sample in analysis.layouts.items()
        for name, each in sample.per_process.items()
    ]
    columns = ["measure", "size", "allocator", "unit", "value", "min", "max", "n"]
    return pd.DataFrame(rows, columns=columns, dtype=object)


def _cell(sample: LayoutSample | None, name: LayoutMeasure, form: str) -> Cell:
    if sample and not sample.ok:
        return Cell("failed", tone="failed")
    if not sample or (value := sample.metrics.get(name)) is None:
        return ABSENT
    return Cell(f"{'≥' if value >= LIMITS.get(name, math.inf) else ''}{value:{form}}")


def table(analysis: ProtectAnalysis, labels: list[str]) -> Table:
    body = []
    for name, (heading, unit, form) in _MEASURES.items():
        title = heading if unit == "share" else f"{heading} ({unit})"
        for size in dict.fromkeys(size for size, _ in analysis.layouts):
            if (size is None) == name.startswith("size_"):
                cells = [_cell(analysis.layouts.get((size, a)), name, form) for a in labels]
                body.append([Cell(title), Cell(f"{size:,}" if size else "mixed"), *cells])
    return Table("Heap layout", ["measure", "size", *labels], body, key_columns=2)
