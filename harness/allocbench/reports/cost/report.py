"""Assembles the report of a run."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from allocbench.measure.cost.analysis import CostAnalysis, Estimate, Mean
from allocbench.model.cost import METRICS
from allocbench.render.cells import counted
from allocbench.render.report import Report
from allocbench.reports.cost import chart, curves, notes, tables
from allocbench.reports.cost.timing import timing_of
from allocbench.stats import interval

IDENTITY_COLUMNS = ("suite", "benchmark", "size", "threads", "params")
_COLUMNS = (
    *(*IDENTITY_COLUMNS, "allocator", "metric", "unit", "better"),
    *("value", "ratio", "ci_low", "ci_high", "n", "status"),
)


def _figures(estimate: Estimate) -> tuple[Any, ...]:
    return (estimate.value, *interval.columns(estimate.ratio), estimate.n, estimate.status)


def mean_identity(analysis: CostAnalysis, mean: Mean) -> tuple[str | int, ...]:
    """Return what a geometric mean has in the columns that otherwise describe a case."""
    sizes = {analysis.cases[key].size for key in mean.cases}
    return mean.suite, "geomean", min(sizes) if len(sizes) == 1 else "", mean.threads, ""


def _rows(analysis: CostAnalysis) -> Iterator[tuple[Any, ...]]:
    for (key, label, name), estimate in analysis.estimates.items():
        case, metric = analysis.cases[key], analysis.metrics[key][name]
        # Counters and the like exist for some allocators only, and their absence is no news.
        expected = metric.better or metric.group or name in ("time", "cpu")
        if estimate.value is None and not expected:
            continue
        identity = tuple(case.identity.values())
        timing = analysis.timing(key, name)
        yield (*identity, label, name, metric.unit, metric.better, *_figures(estimate), timing)
    for mean in analysis.means:
        identity = mean_identity(analysis, mean)
        metric = METRICS[mean.metric]
        for label, estimate in mean.estimates.items() if mean.cases else ():
            figures = (*_figures(estimate), timing_of(analysis, mean.cases))
            yield (*identity, label, mean.metric, metric.unit, metric.better, *figures)


def _title(analysis: CostAnalysis) -> str:
    cases = analysis.cases.values()
    parts = [" + ".join(dict.fromkeys(case.suite for case in cases))]
    if len(sizes := {case.size for case in cases}) == 1 and min(sizes):
        parts.append(f"size {min(sizes)}")
    if len(threads := {case.threads for case in cases if case.threaded}) == 1:
        parts.append(counted(min(threads), "thread"))
    return f"Allocator cost: {', '.join(parts)}"


def report(analysis: CostAnalysis) -> Report:
    frame = pd.DataFrame(_rows(analysis), columns=[*_COLUMNS, "timing"])
    frame = frame.astype(dict.fromkeys(("value", "ratio", "ci_low", "ci_high"), float))
    title = _title(analysis)
    warnings = notes.warnings(analysis)
    return Report(
        title=title,
        frame=frame.assign(
            memory_method=analysis.run.provenance.memory_method, baseline=analysis.baseline
        ),
        tables=tables.tables(analysis),
        notes=notes.notes(analysis, warnings),
        warnings=warnings,
        figures=chart.figures(analysis) + curves.figures(analysis),
    )
