"""The bar chart of a run: overhead for each benchmark, with intervals."""

from collections.abc import Sequence

from allocbench.measure.cost.analysis import CostAnalysis
from allocbench.render import bars
from allocbench.render.cells import DOUBT_MARK
from allocbench.render.report import Figure
from allocbench.reports.cost import points, tables
from allocbench.reports.cost.points import Points, View

HEADLINE = ("time", "memory")


def panel(runs: Sequence[Points], metric: str, absolute: bool, percent: bool) -> bars.Panel:
    """Make one metric's panel. A metric that has no better direction is drawn in its own unit."""
    declared = [run.analysis.metrics[key][metric] for run in runs for key in run.keys(metric)]
    absolute = absolute or (not any(each.better for each in declared) and metric != "time")
    view, name = runs[0].view, points.metric_name(metric, capital=True)
    if absolute:
        units = ", ".join(dict.fromkeys(each.unit for each in declared if each.unit))
        label = f"{name} ({units})" if units else name
    else:
        inverse = any(each.better == "higher" for each in declared)
        label = f"{name}{' cost' * inverse}{' overhead' * percent} vs {view.baseline}"
    groups = points.groups(runs, metric, absolute)
    published = [each for each in view.published if each.panel in ("", metric)]
    return bars.Panel(label, groups and bars.beside(groups, published), not absolute, percent)


def _caption(runs: Sequence[Points], metrics: Sequence[str], panels: Sequence[bars.Panel]) -> str:
    groups = [group for each in panels for group in each.groups]
    scored = any(r.analysis.headline(k, m) != m for r in runs for m in metrics for k in r.keys(m))
    ratios = any(each.ratios for each in panels)
    remarks = {
        f"Cost against {runs[0].view.baseline}, so lower is better.": ratios,
        "Lines are 95% intervals over blocks; one block gives none.": True,
        "A benchmark that runs for a fixed time is compared by its score.": scored and ratios,
        "Shaded: the geometric mean of the benchmarks that all finished.": any(
            group.total for group in groups
        ),
        f"{tables.START_UP_MARK} So small a run is mostly start-up.": any(
            tables.START_UP_MARK in group.signs for group in groups
        ),
        f"{DOUBT_MARK} This may not show what an allocator costs, and the report says why.": any(
            DOUBT_MARK in group.signs for group in groups
        ),
        "Hollow markers are published numbers, from other machines.": any(g.marks for g in groups),
    }
    return " ".join(remark for remark, applies in remarks.items() if applies)


def overhead(
    runs: Sequence[Points],
    metrics: Sequence[str] = HEADLINE,
    absolute: bool = False,
    percent: bool = False,
    split: bool = True,
) -> list[Figure]:
    """Draw a panel for each metric. With `split`, panels of several rows get a figure each."""
    every = {metric: panel(runs, metric, absolute, percent) for metric in metrics if runs}
    panels = {metric: each for metric, each in every.items() if each.groups}
    if not panels:
        return []
    width = runs[0].view.width
    apart = split and bars.wraps(list(panels.values()), width)
    found: list[Figure] = []
    for some in [[metric] for metric in panels] if apart else [list(panels)]:
        shown = [panels[metric] for metric in some]
        title = points.entitled(runs, f"{' and '.join(map(points.metric_name, some))} by benchmark")
        name = f"overhead-{some[0]}" if found else "overhead"
        found.append(bars.figure(name, shown, width, title, _caption(runs, some, shown)))
    return found


def figures(analysis: CostAnalysis) -> list[Figure]:
    return overhead(points.of([analysis], View.of(analysis)))
