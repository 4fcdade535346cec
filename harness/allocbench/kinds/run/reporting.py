"""Assembles the report of a run."""

from collections.abc import Iterator
from typing import Any

from allocbench.kinds.run import chart, curves, notes, passes, tables
from allocbench.kinds.run.summary import Estimate, Summary
from allocbench.render.report import Report
from allocbench.store import Run

_COLUMNS = (
    *("suite", "benchmark", "size", "threads", "params", "allocator", "metric", "unit", "better"),
    *("value", "ratio", "ci_low", "ci_high", "n", "status"),
)


def _figures(estimate: Estimate) -> tuple[Any, ...]:
    ratio = estimate.ratio
    interval = (ratio.value, ratio.low, ratio.high) if ratio else (None, None, None)
    return (estimate.value, *interval, estimate.n, estimate.status)


def _rows(summary: Summary) -> Iterator[tuple[Any, ...]]:
    for (key, label, name), estimate in summary.estimates.items():
        case, metric = summary.cases[key], summary.metrics[key][name]
        # Counters and the like exist for some allocators only, and their absence is no news.
        expected = metric.better or metric.group or name in ("time", "cpu")
        if estimate.value is None and not expected:
            continue
        identity = tuple(case.identity.values())
        yield (*identity, label, name, metric.unit, metric.better, *_figures(estimate))
    for mean in summary.means:
        sizes = {summary.cases[key].size for key in mean.cases}
        identity = (mean.suite, "geomean", min(sizes) if len(sizes) == 1 else "", mean.threads, "")
        metric = passes.METRICS[mean.metric]
        for label, estimate in mean.estimates.items() if mean.cases else ():
            yield (*identity, label, mean.metric, metric.unit, metric.better, *_figures(estimate))


def _title(summary: Summary) -> str:
    cases = summary.cases.values()
    parts = [" + ".join(dict.fromkeys(case.suite for case in cases))]
    if len(sizes := {case.size for case in cases}) == 1 and min(sizes):
        parts.append(f"size {min(sizes)}")
    if len(threads := {case.threads for case in cases if case.threaded}) == 1:
        parts.append(f"{min(threads)} thread{'s' if min(threads) > 1 else ''}")
    return f"Allocator cost: {', '.join(parts)}"


def report(run: Run) -> Report:
    import pandas as pd  # not before now: a machine that only performs jobs never needs it

    summary = Summary(run)
    frame = pd.DataFrame(_rows(summary), columns=list(_COLUMNS))
    frame = frame.astype(dict.fromkeys(("value", "ratio", "ci_low", "ci_high"), float))
    title = _title(summary)
    warnings = notes.warnings(summary)
    return Report(
        title=title,
        frame=frame.assign(memory_method=run.provenance["memory_method"]),
        tables=tables.tables(summary),
        notes=notes.notes(summary, warnings),
        warnings=warnings,
        analysis=summary,
        figures=chart.figures(summary) + curves.figures(summary),
        failed=bool(summary.failures),
    )
