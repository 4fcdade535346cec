"""What `allocbench report` shows of its folders, once its flags have chosen among them."""

import fnmatch
from collections.abc import Sequence
from dataclasses import replace

from allocbench.base.errors import UserError, unknown
from allocbench.measure.cost.analysis import CostAnalysis
from allocbench.measure.cost.profile_analysis import ProfileAnalysis
from allocbench.measure.kinds import Analysis, analyse
from allocbench.model.allocators import BASELINE
from allocbench.model.plan import Kind
from allocbench.model.runs import AnyRun
from allocbench.render.report import Report
from allocbench.render.text import slug
from allocbench.reports.figures.selecting import Scope


def _runs(scope: Scope) -> Sequence[AnyRun]:
    if not (scope.allocators or scope.benchmarks):
        return scope.runs
    if not (runs := scope.narrowed()):
        raise UserError("no folder has those benchmarks under those allocators")
    return runs


def _analysis(run: AnyRun, scope: Scope) -> Analysis:
    if run.plan.kind not in (Kind.RUN, Kind.PROFILE):
        return analyse(run)
    if scope.baseline not in run.plan.labels:
        raise UserError(
            f"{run.folder} did not measure {scope.baseline}, and no ratio is formed across runs; "
            "leave that folder out, or choose another --baseline"
        )
    make = CostAnalysis if run.plan.kind is Kind.RUN else ProfileAnalysis
    return make(run, scope.baseline, scope.allocators)


def analyses(scope: Scope) -> list[Analysis]:
    return [_analysis(run, scope) for run in _runs(scope)]


def for_ranking(scope: Scope, shown: list[Analysis]) -> list[Analysis]:
    """Return the analyses to rank. A ranking is against glibc, and needs both its halves.

    So choosing some benchmarks leaves the probes whole, and choosing some probes the benchmarks.
    """
    if not (scope.allocators or scope.benchmarks) and scope.baseline == BASELINE:
        return shown
    scope = replace(scope, allocators=scope.allocators and [BASELINE, *scope.allocators])
    chosen = scope.narrowed()
    kinds = {run.plan.kind for run in chosen}
    whole = [run for run in replace(scope, benchmarks=[]).narrowed() if run.plan.kind not in kinds]
    return [analyse(run) for run in (*chosen, *whole)]


def with_tables(reports: Sequence[Report], patterns: Sequence[str]) -> list[Report]:
    """Keep the tables that these names or globs select, and the reports that have any."""
    known = {table.key for report in reports for table in report.tables}
    wanted: list[str] = []
    for pattern in patterns:
        # Unless it is exact, a name stands for those that extend it.
        exact = known & {slug(pattern)} if "*" not in pattern else set()
        longer = {key for key in known if key.startswith(f"{slug(pattern)}-")}
        if not (found := exact or set(fnmatch.filter(known, pattern)) or longer):
            raise unknown("table", pattern, known)
        wanted += sorted(found - set(wanted))
    kept = (
        replace(report, tables=[t for key in wanted for t in report.tables if t.key == key])
        for report in reports
    )
    return [report for report in kept if report.tables]
