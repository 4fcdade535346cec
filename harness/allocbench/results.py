"""From result folders to samples and reports, whatever their kind."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path

import pandas as pd

from allocbench import kinds, store
from allocbench.analyse.report import Report
from allocbench.errors import UserError, suggest


def read_runs(
    dirs: Iterable[str | PathLike[str]], emulated_ratios: bool = False
) -> list[store.Run]:
    folders = {Path(folder).resolve(): Path(folder) for folder in dirs}
    if not folders:
        raise UserError("name at least one result folder")
    return [replace(store.read(f), emulated_ratios=emulated_ratios) for f in folders.values()]


def _place(run: store.Run) -> str:
    host, target = run.provenance["host"], run.plan.arch
    if run.emulated:
        target += ", emulated"
    if emulator := run.provenance.get("emulator"):
        target += f" with {emulator['page_size'] // 1024} KiB pages"
    parts = [f"{host['name']}: {host['cpu']} ({target})", f"{host['cpus']} CPUs"]
    parts += [f"Linux {host['kernel']}", host["libc"]]
    if container := run.provenance.get("container"):
        parts.append(f"Docker image {container['image'].removeprefix('sha256:')[:12]}")
    if nodes := {sample["node"] for sample in run.samples if "node" in sample}:
        parts.append(f"{len(nodes)} Slurm node{'s' if len(nodes) > 1 else ''}")
    return ", ".join(parts)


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
    report.subtitle = _place(run)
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


def joined_reports(runs: list[store.Run]) -> list[Report]:
    """Tables across machines. They rearrange the runs' own figures, and add no rows of data."""
    joined = []
    for name in dict.fromkeys(run.plan.kind for run in runs):
        if join := getattr(kinds.find(name), "join", None):
            joined.append(join([run for run in runs if run.plan.kind == name]))
    return [report for report in joined if report]


def load_samples(dirs: Iterable[str | PathLike[str]]) -> pd.DataFrame:
    frames = []
    for run in read_runs(dirs):
        samples = kinds.find(run.plan.kind).samples(run)
        rows = [sample | sample.get("metrics", {}) for sample in samples]
        frame = pd.DataFrame(rows).drop(columns="metrics", errors="ignore")
        frames.append(frame.assign(**run.columns))
    return pd.concat(frames, ignore_index=True)
