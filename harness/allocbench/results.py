"""From result folders to samples and reports, whatever their kind."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import pandas as pd

from allocbench import kinds, store
from allocbench.analyse.report import Report
from allocbench.errors import UserError, suggest


def read_runs(dirs: Iterable[str | PathLike[str]]) -> list[store.Run]:
    folders = {Path(folder).resolve(): Path(folder) for folder in dirs}
    if not folders:
        raise UserError("name at least one result folder")
    return [store.read(folder) for folder in folders.values()]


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
    host = run.provenance["host"]
    target = f"{run.plan.arch}, emulated" if run.emulated else run.plan.arch
    report.subtitle = (
        f"{host['name']}: {host['cpu']} ({target}), {host['cpus']} CPUs, "
        f"Linux {host['kernel']}, {host['libc']}"
    )
    if missing := len(run.plan.jobs) - len(run.samples):
        report.notes.insert(
            0,
            f"Incomplete: {missing} of {len(run.plan.jobs)} jobs have not run. "
            f"Finish them with --resume {run.folder}",
        )
    report.notes += run.plan.notes
    if packaged := [f"{a.label} is {a.version}" for a in run.plan.allocators if a.version]:
        report.notes.append(f"From the system's packages: {'; '.join(packaged)}.")
    if ours := [a.label for a in run.plan.allocators if a.origin == "reimplementation"]:
        report.notes.append(
            f"Re-implementations from the papers, not their authors' code: {', '.join(ours)}."
        )
    return report


def load_samples(dirs: Iterable[str | PathLike[str]]) -> pd.DataFrame:
    frames = []
    for run in read_runs(dirs):
        samples = kinds.find(run.plan.kind).samples(run)
        rows = [sample | sample.get("metrics", {}) for sample in samples]
        frame = pd.DataFrame(rows).drop(columns="metrics", errors="ignore")
        frames.append(frame.assign(**run.columns))
    return pd.concat(frames, ignore_index=True)
