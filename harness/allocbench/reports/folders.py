"""Makes the reports of result folders, whatever their kind."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from allocbench.base.errors import UserError, suggest
from allocbench.measure.cost.analysis import CostAnalysis
from allocbench.measure.debugging import debuggable
from allocbench.measure.kinds import Analysis
from allocbench.model.plan import Kind
from allocbench.render.report import Report
from allocbench.reports import check, guards, provenance
from allocbench.reports.cost import machines, profile
from allocbench.reports.cost import report as cost
from allocbench.reports.cve import replay, verify
from allocbench.reports.protect import report as protect
from allocbench.reports.samples import run_columns
from allocbench.reports.tradeoff import report as tradeoff
from allocbench.reports.tradeoff.model import RankBy

_REPORTS: dict[Kind, Callable[[Any], Report]] = {
    Kind.RUN: cost.report,
    Kind.PROFILE: profile.report,
    Kind.PROTECT: protect.report,
    Kind.CVE: replay.report,
    Kind.VERIFY: verify.report,
    Kind.CHECK: check.report,
}
# The page's sections, in order. The other kinds follow them, under their reports' own titles.
_TOPICS = {
    Kind.RUN: "Cost",
    Kind.PROTECT: "Protection",
    Kind.CVE: "CVE cases",
    Kind.CHECK: "Correctness",
}
# The page's shaded tables show the same as these figures, and can be sorted and searched too.
_TABULATED = {"protection", "protection-by-probe", "defeated", "defeated-by-attacker", "cves"}


def make_report(analysis: Analysis, details: bool = False, data: str | None = None) -> Report:
    """Return one folder's report, with the notes on provenance that every kind of run gets.

    `details` keeps the long tables, and `data` names another frame to take the main one's place.
    """
    run = analysis.run
    report = _REPORTS[run.plan.kind](analysis)
    report.failed = not all(sample.ok for sample in analysis.samples)
    report.tables = [table for table in report.tables if details or not table.detail]
    if data:
        if data not in report.data:
            raise UserError(f"{run.folder} has no '{data}' data; {suggest(data, report.data)}")
        report.frame = report.data[data]()
    report.frame = report.frame.assign(**run_columns(run))
    report.source, report.subtitle = str(run.folder), provenance.place(run)
    if run.missing:
        report.notes.insert(
            0,
            f"Incomplete: {run.missing} of {len(run.plan.jobs)} jobs have not run. "
            f"Finish them with --resume {run.folder}",
        )
        report.warnings.insert(0, report.notes[0])
    if failed := next((sample for sample in analysis.samples if sample.status.failed), None):
        label = run.stored_as.get(failed.allocator, failed.allocator)
        words = ["allocbench", "debug", str(run.folder), failed.case, "-a", label]
        report.notes += [f"To run a failure again under gdb: {shlex.join(words)}"] * debuggable(run)
    report.notes += run.plan.notes
    if run.plan.kind in (Kind.PROTECT, Kind.CVE):
        methods = guards.of_run(run)
        report.warnings += guards.warnings(methods)
        report.notes += guards.warnings(methods) or guards.notes(methods)
    if packaged := [f"{a.label} is {a.version}" for a in run.plan.allocators if a.version]:
        report.notes.append(f"From the system's packages: {'; '.join(packaged)}.")
    if ours := [a.label for a in run.plan.allocators if a.origin == "reimplementation"]:
        report.notes.append(
            f"Re-implementations from the papers, not their authors' code: {', '.join(ours)}."
        )
    report.notes += dict.fromkeys(f"{a.name}: {a.caveat}" for a in run.plan.allocators if a.caveat)
    return report


def joined_reports(analyses: Sequence[Analysis]) -> list[Report]:
    """Return the table across machines, if the cost was measured on more than one."""
    report = machines.report([each for each in analyses if isinstance(each, CostAnalysis)])
    return [report] if report else []


def page_reports(
    analyses: Sequence[Analysis],
    rank_by: RankBy = RankBy.DEFEATED,
    ranked: Sequence[Analysis] = (),
) -> list[Report]:
    """Return all that the HTML page shows: the trade-offs, and then each kind of run in turn.

    The trade-offs are those of `ranked`, if it is given.
    """
    reports = tradeoff.reports(ranked or analyses, rank_by)
    for kind in dict.fromkeys([*_TOPICS, *(analysis.run.plan.kind for analysis in analyses)]):
        own = [analysis for analysis in analyses if analysis.run.plan.kind is kind]
        found = joined_reports(own)
        for analysis in own:
            run, report = analysis.run, make_report(analysis, details=True)
            report.provenance = provenance.tables(run)
            report.incidents = provenance.incidents(run, analysis.samples)
            report.figures = [f for f in report.figures if f.name not in _TABULATED]
            found.append(report)
        reports += [replace(r, topic=_TOPICS.get(kind, r.title.partition(":")[0])) for r in found]
    return reports
