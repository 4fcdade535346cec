"""What `allocbench plot` draws: every figure that each folder has the data for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from allocbench.base.errors import UserError, suggest
from allocbench.measure.cve.analysis import ReplayAnalysis
from allocbench.measure.kinds import analyse
from allocbench.measure.protect.analysis import ProtectAnalysis
from allocbench.model.plan import Kind
from allocbench.model.protect import Part
from allocbench.model.runs import AnyRun
from allocbench.render.figures import PAGE
from allocbench.render.report import Figure
from allocbench.reports.cost import chart, curves, sweeps
from allocbench.reports.cost.points import MOST_PANELS, Points
from allocbench.reports.cve import chart as cve_chart
from allocbench.reports.figures.selecting import NoData, Scope, check_metrics
from allocbench.reports.folders import make_report
from allocbench.reports.protect import report as protect
from allocbench.reports.tradeoff import chart as tradeoff_chart
from allocbench.reports.tradeoff import report as tradeoffs
from allocbench.reports.tradeoff import sweeps as tradeoff_sweeps
from allocbench.reports.tradeoff.model import RankBy


@dataclass(frozen=True)
class PlotOptions:
    """The flags of `allocbench plot` that select no results."""

    names: Sequence[str] = ()  # of the figures wanted; by default all
    metrics: Sequence[str] = ()
    absolute: bool = False
    percent: bool = False


def _costs(runs: Sequence[Points], options: PlotOptions) -> Iterator[Figure]:
    metrics = options.metrics or chart.HEADLINE
    yield from chart.overhead(runs, metrics, options.absolute, options.percent)
    yield from (figure for parts in curves.every(runs, metrics[0]) for figure in parts)
    for option in sweeps.swept_options(sweeps.drawn(runs)):
        yield from sweeps.figures(runs, option, metrics[0])


def _others(scope: Scope, run: AnyRun) -> list[Figure]:
    analysis = analyse(run)
    if isinstance(analysis, ProtectAnalysis):
        labels = scope.labels(analysis.batches[Part.PROBES] + analysis.batches[Part.PERSISTENT])
        return protect.figures(analysis, labels, scope.width)
    if isinstance(analysis, ReplayAnalysis):
        return cve_chart.figures(analysis.batches, scope.labels(analysis.batches), scope.width)
    return [_resized(figure, scope.width) for figure in make_report(analysis).figures]


def _resized(figure: Figure, width: float | None) -> Figure:
    return replace(figure, size=(width or min(figure.size[0], PAGE), figure.size[1]))


def _all(scope: Scope, options: PlotOptions) -> Iterator[tuple[str, Figure]]:
    """Yield each figure, with its folder's name if there are several folders of that kind."""
    count = Counter(run.plan.kind for run in scope.runs)
    costs = []
    for run in scope.runs:
        own = replace(scope, runs=[run])
        if run.plan.kind is Kind.RUN:
            costs += (measured := own.costs(most_panels=MOST_PANELS))
            found = list(_costs(measured, options))
        else:
            found = [figure for part in own.narrowed() for figure in _others(own, part)]
        folder = run.folder.resolve().name if count[run.plan.kind] > 1 else ""
        yield from ((folder, figure) for figure in found)
    check_metrics(costs, options.metrics)
    # The trade-off ranks whole runs against glibc, whichever benchmarks or baseline were chosen.
    chosen = replace(scope, benchmarks=[]).narrowed()
    for ranking in tradeoffs.rankings(list(map(analyse, chosen)), RankBy.DEFEATED)[:1]:
        if tradeoff := tradeoff_chart.figure(ranking):
            yield "", _resized(tradeoff, scope.width)
        yield from (("", figure) for figure in tradeoff_sweeps.figures(ranking, scope.width))


def figures(scope: Scope, options: PlotOptions) -> list[Figure]:
    """Return the figures, with file names that differ and are safe in a shell and in LaTeX."""
    found = list(_all(scope, options))
    if not found:
        emulated = any(run.emulated for run in scope.runs)
        reason = "an emulated run is no measure of cost" if emulated else "they have no figures"
        raise NoData(f"nothing to draw from these results: {reason}")
    wanted = []
    for name in options.names:
        # A name also stands for those that extend it, such as the further parts of a figure.
        if not (some := [pair for pair in found if f"{pair[1].name}-".startswith(f"{name}-")]):
            known = {figure.name for _, figure in found}
            raise UserError(f"these results give no figure '{name}'; {suggest(name, known)}")
        wanted += some
    named: dict[str, Figure] = {}
    for folder, figure in (pair for pair in found if not wanted or pair in wanted):
        stem = first = re.sub(r"[^A-Za-z0-9_]+", "-", f"{folder}-{figure.name}").strip("-")
        while stem in named:
            stem = f"{first}-again" if stem == first else f"{stem}-again"
        title = f"{figure.title} ({folder})" if folder else figure.title
        named[stem] = replace(figure, name=stem, title=title)
    return list(named.values())
