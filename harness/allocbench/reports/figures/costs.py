"""The figures of `allocbench run`."""

from collections.abc import Iterable

import pandas as pd

from allocbench.model.allocators import BASELINE
from allocbench.model.plan import Kind
from allocbench.render.canvas import Canvas
from allocbench.render.figures import Published
from allocbench.reports.cost import chart, curves, sweeps
from allocbench.reports.cost.tables import START_UP_MARK
from allocbench.reports.figures.files import drawn
from allocbench.reports.figures.selecting import (
    Names,
    Results,
    Width,
    as_list,
    check_metrics,
    select,
)
from allocbench.stats.interval import Interval

_COLUMNS = ["benchmark", "allocator", "source", "value", "unit", "ratio", "ci_low", "ci_high"]


def overhead(
    results: Results,
    metric: str | Iterable[str] = "time",
    *,
    benchmarks: Names = None,
    allocators: Names = None,
    baseline: str = BASELINE,
    absolute: bool = False,
    percent: bool = False,
    published: Iterable[Published] = (),
    width: Width = None,
) -> Canvas:
    """Draw bars of cost against the baseline, with intervals and a geometric mean.

    Several metrics give a panel each. `absolute` draws values in the metric's unit instead.
    """
    runs = select(Kind.RUN, results, benchmarks, allocators, width, baseline).costs(published)
    check_metrics(runs, as_list(metric))
    found = chart.overhead(runs, as_list(metric), absolute, percent, split=False)
    return drawn(found, f"allocator to compare with {baseline}")


def table(
    results: Results,
    metric: str = "time",
    *,
    benchmarks: Names = None,
    allocators: Names = None,
    baseline: str = BASELINE,
    absolute: bool = False,
    published: Iterable[Published] = (),
) -> pd.DataFrame:
    """Return the numbers of `overhead`. `source` is "measured", or names a paper."""
    runs = select(Kind.RUN, results, benchmarks, allocators, None, baseline).costs(published)
    check_metrics(runs, [metric])
    values = {
        (run.names[key], label): {
            "value": run.analysis.estimates[key, label, shown].value,
            "unit": run.analysis.metrics[key][shown].unit,
        }
        for run in reversed(runs)
        for key in run.keys(metric)
        for shown in [metric if absolute else run.analysis.headline(key, metric)]
        for label in run.labels
    }
    rows = []
    panel = chart.panel(runs, metric, absolute, percent=False) if runs else None
    column = "ratio" if panel and panel.ratios else "value"
    for group in panel.groups if panel else ():
        name, start_up = group.name, START_UP_MARK in group.signs
        for label, bar in group.bars.items():
            row = {"benchmark": name, "allocator": label, "source": "measured"}
            measured = values.get((name, label), {}) | {"start_up": start_up}
            if isinstance(bar, Interval):
                figures = {column: bar.value, "ci_low": bar.low, "ci_high": bar.high}
                rows.append({**row, **measured, **figures, "status": "ok"})
            else:
                rows.append({**row, **measured, "status": bar.reason})
        for source, label, value in group.marks:
            row = {"benchmark": name, "allocator": label, "source": source}
            rows.append({**row, column: value, "status": "published", "start_up": False})
    frame = pd.DataFrame(rows, columns=[*_COLUMNS, "status", "start_up"])
    return frame.astype(dict.fromkeys(("value", "ratio", "ci_low", "ci_high"), float))


def memory_over_time(
    results: Results, *, benchmarks: Names = None, allocators: Names = None, width: Width = None
) -> Canvas:
    """Draw the footprint of the process tree, with a panel for each benchmark."""
    runs = select(Kind.RUN, results, benchmarks, allocators, width).costs()
    return drawn(curves.memory_over_time(runs), "timeline of memory")


def counters_over_time(
    results: Results,
    counters: Names = None,
    *,
    benchmarks: Names = None,
    allocators: Names = None,
    width: Width = None,
) -> Canvas:
    """Draw an allocator's counters, chosen by name or glob, with a panel for each benchmark."""
    runs = select(Kind.RUN, results, benchmarks, allocators, width).costs()
    patterns = [name.removeprefix("counter.") for name in as_list(counters)]
    found = curves.counters_over_time(runs, patterns or ["*"])
    return drawn(found, f"time series of {' or '.join(patterns) or 'counters'}")


def latency(
    results: Results, *, benchmarks: Names = None, allocators: Names = None, width: Width = None
) -> Canvas:
    """Draw a server's latency by percentile."""
    runs = select(Kind.RUN, results, benchmarks, allocators, width).costs()
    return drawn(curves.latency(runs), "latencies, which the server suites measure")


def scaling(
    results: Results,
    metric: str = "time",
    *,
    by: str = "threads",
    relative: bool = False,
    benchmarks: Names = None,
    allocators: Names = None,
    baseline: str = BASELINE,
    published: Iterable[Published] = (),
    width: Width = None,
) -> Canvas:
    """Draw a metric against threads or a numeric parameter. `relative` draws cost ratios."""
    runs = select(Kind.RUN, results, benchmarks, allocators, width, baseline).costs(published)
    check_metrics(runs, [metric])
    found = curves.scaling(runs, metric, by, relative)
    return drawn(found, f"benchmark that ran with several values of {by}")


def sweep(
    results: Results,
    option: str,
    metric: str = "time",
    *,
    benchmarks: Names = None,
    allocators: Names = None,
    baseline: str = BASELINE,
    published: Iterable[Published] = (),
    width: Width = None,
) -> Canvas:
    """Draw cost against an option's value, as swept by `-a 'NAME:option=1|2|4'`."""
    runs = select(Kind.RUN, results, benchmarks, allocators, width, baseline).costs(published)
    check_metrics(runs, [metric])
    return drawn(sweeps.figures(runs, option, metric), f"allocators that differ only in {option}")
