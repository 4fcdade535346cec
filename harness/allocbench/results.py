"""From result folders to samples and reports, whatever their kind."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path

import pandas as pd

from allocbench import kinds, overview, provenance, store
from allocbench.base.errors import UserError, suggest
from allocbench.kinds.run.summary import Summary
from allocbench.plan import Sample
from allocbench.render.report import Report

# A page's sections, in order. Any other kind follows them, under its report's own title.
_TOPICS = {"run": "Cost", "protect": "Protection", "cve": "CVE cases", "check": "Correctness"}
# A page's shaded tables show the same as these figures, and can be sorted and searched too.
_TABULATED = {"protection", "protection-by-probe", "cves"}


def read_runs(
    dirs: Iterable[str | PathLike[str]], emulated_ratios: bool = False
) -> list[store.Run]:
    folders = {Path(folder).resolve(): Path(folder) for folder in dirs}
    if not folders:
        raise UserError("name at least one result folder")
    return [replace(store.read(f), emulated_ratios=emulated_ratios) for f in folders.values()]


def make_report(run: store.Run, details: bool = False, data: str | None = None) -> Report:
    """The kind's report, with what holds for every kind added: provenance and completeness.

    `details` keeps the long tables, and `data` names another frame to take the main one's place.
    """
    report = kinds.find(run.plan.kind).report(run)
    report.tables = [table for table in report.tables if details or not table.detail]
    if data:
        if data not in report.data:
            raise UserError(f"{run.folder} has no '{data}' data; {suggest(data, report.data)}")
        report.frame = report.data[data]()
    report.frame = report.frame.assign(**run.columns)
    report.subtitle = provenance.place(run)
    if missing := len(run.plan.jobs) - len(run.samples):
        report.notes.insert(
            0,
            f"Incomplete: {missing} of {len(run.plan.jobs)} jobs have not run. "
            f"Finish them with --resume {run.folder}",
        )
        report.warnings.insert(0, report.notes[0])
    report.notes += run.plan.notes
    if packaged := [f"{a.label} is {a.version}" for a in run.plan.allocators if a.version]:
        report.notes.append(f"From the system's packages: {'; '.join(packaged)}.")
    if ours := [a.label for a in run.plan.allocators if a.origin == "reimplementation"]:
        report.notes.append(
            f"Re-implementations from the papers, not their authors' code: {', '.join(ours)}."
        )
    report.notes += dict.fromkeys(f"{a.name}: {a.caveat}" for a in run.plan.allocators if a.caveat)
    return report


def joined_reports(runs: list[store.Run]) -> list[Report]:
    """Tables across machines. They rearrange the runs' own figures, and add no rows of data."""
    joined = []
    for name in dict.fromkeys(run.plan.kind for run in runs):
        if join := getattr(kinds.find(name), "join", None):
            joined.append(join([run for run in runs if run.plan.kind == name]))
    return [report for report in joined if report]


def _failed(run: store.Run, report: Report) -> list[Sample]:
    known = report.analysis
    judged = known.samples if isinstance(known, Summary) else kinds.find(run.plan.kind).samples(run)
    return [sample for sample in judged if sample["status"] != "ok"]


def page_reports(runs: list[store.Run]) -> list[Report]:
    """Everything, for a format with room for it: the overview, and then each kind in turn."""
    reports = []
    for kind in dict.fromkeys([*_TOPICS, *(run.plan.kind for run in runs)]):
        own = [run for run in runs if run.plan.kind == kind]
        found = joined_reports(own)
        for run in own:
            report = make_report(run, details=True)
            report.source, report.provenance = str(run.folder), provenance.tables(run)
            report.incidents = provenance.incidents(run, _failed(run, report))
            report.figures = [f for f in report.figures if f.name not in _TABULATED]
            found.append(report)
        reports += [replace(r, topic=_TOPICS.get(kind, r.title.partition(":")[0])) for r in found]
    summaries = [report.analysis for report in reports if isinstance(report.analysis, Summary)]
    return overview.reports(runs, summaries) + reports


def load_samples(dirs: Iterable[str | PathLike[str]]) -> pd.DataFrame:
    frames = []
    for run in read_runs(dirs):
        samples = kinds.find(run.plan.kind).samples(run)
        rows = [sample | sample.get("metrics", {}) for sample in samples]
        frame = pd.DataFrame(rows).drop(columns="metrics", errors="ignore")
        if "timeline" in frame:  # packed in the store
            frame["timeline"] = frame["timeline"].map(list, na_action="ignore")
        frames.append(frame.assign(**run.columns))
    return pd.concat(frames, ignore_index=True)
