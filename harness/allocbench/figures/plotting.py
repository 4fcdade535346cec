"""What `allocbench plot` draws: every figure that each folder has the data for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from allocbench import kinds, overview, store
from allocbench.base.errors import unknown
from allocbench.figures.selecting import NoData, Selection, check_metrics
from allocbench.kinds import protect
from allocbench.kinds.cve import chart as cve_chart
from allocbench.kinds.cve.reporting import outcomes_of
from allocbench.kinds.protect import chart as protect_chart
from allocbench.kinds.protect import games
from allocbench.kinds.protect.catalogue import MODEL
from allocbench.kinds.run import chart, curves, sweeps
from allocbench.kinds.run.points import MOST_PANELS, Points
from allocbench.render.figures import PAGE
from allocbench.render.report import Figure


@dataclass(frozen=True)
class Wishes:
    """The flags of `allocbench plot` that select no results."""

    names: Sequence[str] = ()  # of the figures wanted; by default all
    metrics: Sequence[str] = ()
    absolute: bool = False
    percent: bool = False


def _costs(runs: Sequence[Points], wishes: Wishes) -> Iterator[Figure]:
    metrics = wishes.metrics or chart.HEADLINE
    yield from chart.overhead(runs, metrics, wishes.absolute, wishes.percent)
    yield from (figure for parts in curves.every(runs, metrics[0]) for figure in parts)
    for option in sweeps.swept_options(runs):
        yield from sweeps.figures(runs, option, metrics[0])


def _others(selection: Selection, run: store.Run) -> list[Figure]:
    width = selection.width
    if run.plan.kind == "protect":
        samples, rounds = protect.samples(run), run.plan.settings["rounds"]
        labels = selection.labels(s for s in samples if s["part"] != MODEL)
        models = [games.Comparison(s, rounds) for s in samples if s["part"] == MODEL]
        return protect_chart.figures(samples, labels, rounds, models, width)
    if run.plan.kind == "cve":
        return cve_chart.figures(outcomes_of(run), selection.labels(outcomes_of(run)), width)
    return [_resized(each, width) for each in kinds.find(run.plan.kind).report(run).figures]


def _resized(figure: Figure, width: float | None) -> Figure:
    return replace(figure, size=(width or min(figure.size[0], PAGE), figure.size[1]))


def _all(selection: Selection, wishes: Wishes) -> Iterator[tuple[str, Figure]]:
    """With its folder's name, where there are several folders of its kind."""
    count = Counter(run.plan.kind for run in selection.runs)
    costs = []
    for run in selection.runs:
        own = replace(selection, runs=[run])
        if run.plan.kind == "run":
            costs += (measured := own.costs(most_panels=MOST_PANELS))
            found = list(_costs(measured, wishes))
        else:
            found = [figure for part in own.narrowed() for figure in _others(own, part)]
        folder = run.folder.resolve().name if count[run.plan.kind] > 1 else ""
        yield from ((folder, figure) for figure in found)
    check_metrics(costs, wishes.metrics)
    # It ranks whole runs against glibc, so a selection of benchmarks or a baseline has no say.
    chosen = replace(selection, benchmarks=[]).narrowed()
    if tradeoff := overview.tradeoff(chosen).figure:
        yield "", _resized(tradeoff, selection.width)


def figures(selection: Selection, wishes: Wishes) -> list[Figure]:
    """Named as their files are to be: all different, and safe in a shell and in LaTeX."""
    selection.check()
    found = list(_all(selection, wishes))
    if not found:
        emulated = any(run.emulated for run in selection.runs)
        reason = "an emulated run is no measure of cost" if emulated else "they have no figures"
        raise NoData(f"nothing to draw from these results: {reason}")
    wanted = []
    for name in wishes.names:
        # A name also stands for those that extend it, such as the further parts of a figure.
        if not (some := [pair for pair in found if f"{pair[1].name}-".startswith(f"{name}-")]):
            raise unknown("figure", name, {figure.name for _, figure in found})
        wanted += some
    named: dict[str, Figure] = {}
    for folder, figure in (pair for pair in found if not wanted or pair in wanted):
        stem = first = re.sub(r"[^A-Za-z0-9_]+", "-", f"{folder}-{figure.name}").strip("-")
        while stem in named:
            stem = f"{first}-again" if stem == first else f"{stem}-again"
        title = f"{figure.title} ({folder})" if folder else figure.title
        named[stem] = replace(figure, name=stem, title=title)
    return list(named.values())
