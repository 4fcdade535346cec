"""The figures of `allocbench protect` and `allocbench cve replay`, and the trade-off."""

from collections.abc import Iterable
from dataclasses import replace

from allocbench import overview
from allocbench.base.errors import unknown
from allocbench.figures import selecting
from allocbench.figures.files import drawn
from allocbench.figures.selecting import Names, Results, Selection, Width, select
from allocbench.kinds import protect
from allocbench.kinds.cve import chart as cve_chart
from allocbench.kinds.cve.reporting import outcomes_of
from allocbench.kinds.protect import games
from allocbench.kinds.protect.catalogue import GAME, MODEL, PROBES
from allocbench.kinds.protect.matrix import LEVELS, Matrix
from allocbench.plan import Sample
from allocbench.render.canvas import Canvas
from allocbench.render.figures import Published


def _part(selection: Selection, part: str) -> tuple[list[Sample], int]:
    """Its batches, and the number of rounds that all of them had."""
    runs = selection.narrowed()
    batches = [(run, [s for s in protect.samples(run) if s["part"] == part]) for run in runs]
    rounds = min((run.plan.settings["rounds"] for run, found in batches if found), default=0)
    return selecting.pooled(batches), rounds


def protection(
    results: Results,
    by: str = "class",
    *,
    benchmarks: Names = None,
    allocators: Names = None,
    width: Width = None,
) -> Canvas:
    """The protection matrix, by "class", "probe" or "size". `benchmarks` are probes or classes."""
    if by not in LEVELS:
        raise unknown("level", by, LEVELS)
    selection = select("protect", results, benchmarks, allocators, width)
    samples, _ = _part(selection, PROBES)
    matrix = Matrix(samples, selection.labels(samples))
    return drawn([matrix.figure(by, selection.width)] if samples else [], "probes")


def game(
    results: Results,
    outcome: str = "detection",
    *,
    sizes: Iterable[int] | None = None,
    benchmarks: Names = None,
    allocators: Names = None,
    published: Iterable[Published] = (),
    width: Width = None,
) -> Canvas:
    """The use-after-free game's "detection" or "success" by round. `benchmarks` are strategies."""
    if outcome not in games.OUTCOMES:
        raise unknown("outcome", outcome, games.OUTCOMES)
    selection = select("protect", results, benchmarks, allocators, width)
    samples, rounds = _part(selection, GAME)
    if sizes is not None:
        samples = [sample for size in sizes for sample in samples if sample["size"] == size]
    found = (
        [games.figure(samples, rounds, outcome, selection.width, [*published])] if samples else []
    )
    return drawn(found, "games" if sizes is None else "games at those sizes")


def game_model(results: Results, *, benchmarks: Names = None, width: Width = None) -> Canvas:
    """The game on s2malloc, beside its paper's formulas and a simulation of its design."""
    selection = select("protect", results, benchmarks, None, width)
    samples, rounds = _part(selection, MODEL)
    comparisons = [games.Comparison(sample, rounds) for sample in samples]
    found = [games.model_figure(comparisons, selection.width)] if samples else []
    return drawn(found, "games on s2malloc")


def cves(
    results: Results, *, benchmarks: Names = None, allocators: Names = None, width: Width = None
) -> Canvas:
    """The matrix of CVE cases. `benchmarks` are their ids."""
    selection = select("cve", results, benchmarks, allocators, width)
    samples = selecting.pooled([(run, outcomes_of(run)) for run in selection.narrowed()])
    return drawn(cve_chart.figures(samples, selection.labels(samples), selection.width), "cases")


def tradeoff(results: Results, comparison: str | None = None, *, width: Width = None) -> Canvas:
    """Time and memory against the share stopped: of the broadest comparison, or the one named."""
    inches, found = selecting.inches(width), overview.tradeoff(selecting.read(results), comparison)
    figures = [found.figure] if found.figure else []
    sized = [replace(each, size=(inches or each.size[0], each.size[1])) for each in figures]
    return drawn(sized, "allocator that is in both a `run` and a `protect` folder")
