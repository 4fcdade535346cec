"""The figures of `allocbench protect` and `allocbench cve replay`, and the trade-off."""

import warnings
from collections.abc import Iterable
from dataclasses import replace

from allocbench.base.errors import UserError, unknown
from allocbench.measure.cve.analysis import ReplayAnalysis
from allocbench.measure.names import AllocatorNames
from allocbench.measure.protect.analysis import ProbeBatch, ProtectAnalysis, Side
from allocbench.measure.trials.analysis import Batch, pool
from allocbench.model.plan import CaseT, Kind, SpecT
from allocbench.model.protect import Part
from allocbench.render.canvas import Canvas
from allocbench.render.figures import Published
from allocbench.reports import guards
from allocbench.reports.cve import chart as cve_chart
from allocbench.reports.figures import selecting
from allocbench.reports.figures.files import drawn
from allocbench.reports.figures.selecting import Names, Results, Scope, Width, select
from allocbench.reports.protect import games
from allocbench.reports.protect.matrix import LEVELS, Matrix
from allocbench.reports.tradeoff import report as tradeoffs


def _pooled(batches: list[Batch[CaseT, SpecT]]) -> list[Batch[CaseT, SpecT]]:
    runs = {batch.run.folder: batch.run for batch in batches}.values()
    if len({run.plan.arch for run in runs}) > 1:
        raise UserError("these folders are from different architectures; draw each by itself")
    found = pool(batches, AllocatorNames(list(runs)))
    for warning in (*found.warnings, *guards.warnings(guards.of_batches(found.batches))):
        warnings.warn(warning, stacklevel=2)
    return found.batches


def _part(scope: Scope, part: Part) -> tuple[list[ProbeBatch], int]:
    """Return the batches of one part, and the number of rounds that all of them had."""
    batches = [batch for run in scope.narrowed() for batch in ProtectAnalysis(run).batches[part]]
    return _pooled(batches), min((batch.run.plan.settings.rounds for batch in batches), default=0)


def _matrix(scope: Scope, part: Part, by: str) -> Canvas:
    if by not in LEVELS:
        raise unknown("level", by, LEVELS)
    batches, _ = _part(scope, part)
    if len({batch.job.spec.budget for batch in batches}) > 1:
        raise UserError("these folders have different attack budgets; draw each by itself")
    matrix = Matrix(batches, scope.labels(batches), part)
    wanted = "probes" if part is Part.PROBES else "persistent attackers"
    return drawn([matrix.figure(by, scope.width)] if batches else [], wanted)


def protection(
    results: Results,
    by: str = "class",
    *,
    benchmarks: Names = None,
    allocators: Names = None,
    width: Width = None,
) -> Canvas:
    """Draw the protection matrix by "class", "probe" or "size". `benchmarks` picks probes."""
    return _matrix(select(Kind.PROTECT, results, benchmarks, allocators, width), Part.PROBES, by)


def defeated(
    results: Results,
    by: str = "class",
    *,
    benchmarks: Names = None,
    allocators: Names = None,
    width: Width = None,
) -> Canvas:
    """Draw the same matrix for the persistent attackers. By "probe", each attacker has a row."""
    scope = select(Kind.PROTECT, results, benchmarks, allocators, width)
    return _matrix(scope, Part.PERSISTENT, by)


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
    """Draw the game's "detection" or "success" by round. `benchmarks` picks strategies."""
    if outcome not in list(Side):
        raise unknown("outcome", outcome, list(Side))
    scope = select(Kind.PROTECT, results, benchmarks, allocators, width)
    batches, rounds = _part(scope, Part.GAME)
    if sizes is not None:
        batches = [batch for size in sizes for batch in batches if batch.job.spec.size == size]
    found = (
        [games.figure(batches, rounds, Side(outcome), scope.width, [*published])] if batches else []
    )
    return drawn(found, "games" if sizes is None else "games at those sizes")


def game_model(results: Results, *, benchmarks: Names = None, width: Width = None) -> Canvas:
    """Draw the game on s2malloc, beside its paper's formulas and a simulation of its design."""
    scope = select(Kind.PROTECT, results, benchmarks, None, width)
    batches, rounds = _part(scope, Part.MODEL)
    found = [games.model_figure(batches, rounds, scope.width)] if batches else []
    return drawn(found, "games on s2malloc")


def cves(
    results: Results, *, benchmarks: Names = None, allocators: Names = None, width: Width = None
) -> Canvas:
    """Draw the matrix of CVE cases. `benchmarks` picks them by id."""
    scope = select(Kind.CVE, results, benchmarks, allocators, width)
    batches = _pooled([b for run in scope.narrowed() for b in ReplayAnalysis(run).batches])
    return drawn(cve_chart.figures(batches, scope.labels(batches), scope.width), "cases")


def tradeoff(
    results: Results,
    comparison: str | None = None,
    *,
    width: Width = None,
    rank_by: str = "defeated",
) -> Canvas:
    """Draw time and memory against protection, for the broadest or the named comparison."""
    inches = selecting.inches(width)
    found = tradeoffs.tradeoff(selecting.read(results), comparison, rank_by=rank_by)
    figures = [found.figure] if found.figure else []
    sized = [replace(each, size=(inches or each.size[0], each.size[1])) for each in figures]
    return drawn(sized, "allocator that is in both a `run` and a `protect` folder")
