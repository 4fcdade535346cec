"""The result folders of a reproduction, as its exhibits see them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from allocbench import figures, kinds, papers, results, store
from allocbench.allocators.catalogue import BASELINE
from allocbench.figures.selecting import Selection
from allocbench.kinds.run.tables import NOISE_MARK, number
from allocbench.papers import record
from allocbench.papers.model import RUN, Experiment, Workload, label
from allocbench.papers.published import ABSENT
from allocbench.plan import Sample
from allocbench.render.report import Cell, Report

Row = dict[str, Any]


@dataclass
class Data:
    """One experiment's results."""

    experiment: Experiment
    workload: Workload
    run: store.Run
    added: Sequence[str]  # what the user gave to -a

    @property
    def folder(self) -> Path:
        return self.run.folder

    @cached_property
    def report(self) -> Report:
        return results.make_report(self.run)

    @cached_property
    def samples(self) -> list[Sample]:
        return kinds.find(self.run.plan.kind).samples(self.run)

    @cached_property
    def _rows(self) -> list[Row]:
        return _records(self.report.frame)

    def labels(self, wanted: Iterable[str] | None = None) -> list[str]:
        """Those of the experiment's allocators that ran, and then the user's own."""
        ran = [allocator.label for allocator in self.run.plan.allocators]
        own = [a for a in map(label, wanted or self.experiment.allocators) if a in ran]
        if not own:
            raise figures.NoData(f"{self.folder} has none of the allocators that this needs")
        if self.experiment.open and wanted is None:
            everything = (e for name in papers.names() for e in papers.find(name).experiments)
            ours = {BASELINE, *(label(a) for e in everything for a in e.allocators)}
            asked = set(ran) if "all" in self.added else set(self.added)
            own += [a for a in ran[1:] if a not in own and (a not in ours or a in asked)]
        return own

    def narrowed(self) -> store.Run:
        """The run without the allocators that only other papers' experiments brought to it."""
        return Selection([self.run], [], [BASELINE, *self.labels()], None).narrowed()[0]

    def rows(self, **wanted: object) -> list[Row]:
        """Of its CSV report. A missing figure is None."""
        return [r for r in self._rows if all(r[key] == value for key, value in wanted.items())]

    def row(self, **wanted: object) -> Row | None:
        return next(iter(self.rows(**wanted)), None)

    def benchmarks(self) -> list[str]:
        return list(dict.fromkeys(case["benchmark"] for case in self.run.plan.cases.values()))

    def costs(self, metric: str, labels: list[str], baseline: str = BASELINE) -> dict[str, Row]:
        """Each allocator's geometric mean, over the benchmarks that all of these finished."""
        frame = figures.table(self.folder, metric, baseline=baseline, allocators=labels)
        alone = len(self.run.plan.cases) == 1
        rows = (row for row in _records(frame) if alone or "geomean" in row["benchmark"])
        return {row["allocator"]: row for row in rows}

    def describe(self) -> str:
        """Where the figures came from, in a sentence or two."""
        host, cases = self.run.provenance["host"], self.run.plan.cases.values()
        parts = [self.workload.title]
        if self.workload.suites:
            parts.append(f"size {', '.join(dict.fromkeys(case['size'] for case in cases))}")
        if self.experiment.verb == RUN and not self.experiment.once:
            blocks = max((s["block"] for s in self.samples if s["pass"] == "time"), default=0)
            parts.append(f"{blocks} timed block{'s' * (blocks != 1)}")
        elif counts := {
            s["metrics"]["trials"] for s in self.samples if "trials" in s.get("metrics", {})
        }:
            parts.append(f"{max(counts)} trials each")
        text = f"Measured on {host['cpu']}, {host['cpus']} CPUs: {', '.join(parts)}."
        if swap := self.experiment.substitution(self.workload):
            text += f" This is {swap}, so the paper's numbers are not for the same programs."
        own = {BASELINE, *map(label, self.experiment.allocators)}
        failed = (s for s in self.samples if s["status"] != "ok" and s["allocator"] in own)
        names = (
            f"{s['allocator']} on {s.get('benchmark', s['case'])} ({s['status']})" for s in failed
        )
        if failures := ", ".join(dict.fromkeys(names)):
            text += f" Failed, and so in no mean: {failures}."
        if missing := len(self.run.plan.jobs) - len(self.run.samples):
            text += f" Incomplete: {missing} of {len(self.run.plan.jobs)} jobs have not run."
        return text


class Evidence:
    """A folder with a result folder for each experiment that has been run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record = record.read(folder) if (folder / record.NAME).exists() else None
        self.used: list[Data] = []  # since the caller last cleared it
        self._found: dict[int, Data] = {}

    def get(self, experiment: Experiment) -> Data | None:
        for workload in experiment.workloads:
            folder = self.folder / experiment.folder(workload)
            if (folder / "run.json").is_file():
                if id(experiment) not in self._found:
                    added = self.record.machine.allocators if self.record else ()
                    self._found[id(experiment)] = Data(
                        experiment, workload, store.read(folder), added
                    )
                data = self._found[id(experiment)]
                if data.run.samples:
                    self.used.append(data)
                    return data
        return None

    def need(self, experiment: Experiment) -> Data:
        if data := self.get(experiment):
            return data
        raise figures.NoData(self.why_not(experiment))

    def why_not(self, experiment: Experiment) -> str:
        names = [experiment.folder(workload) for workload in experiment.workloads]
        for name in names:
            if self.record and name in self.record.left_out:
                return f"the experiment {name} was left out: {self.record.left_out[name]}"
        return f"{self.folder} has no results named {' or '.join(names)}"


def _records(frame: pd.DataFrame) -> list[Row]:
    return [
        {str(k): None if isinstance(v, float) and math.isnan(v) else v for k, v in row.items()}
        for row in frame.to_dict("records")
    ]


def _lacking(row: Row | None) -> Cell:
    if row is None or row["status"] == "ok":
        return ABSENT
    return Cell(row["status"], tone="muted" if row["status"] == "pending" else "failed")


def value(row: Row | None, factor: float = 1, whole: bool = False) -> Cell:
    if row is None or row["value"] is None:
        return _lacking(row)
    figure = row["value"] * factor
    return Cell(f"{figure:,.0f}" if whole else number(figure))


def overhead(row: Row | None) -> Cell:
    """A cost ratio as the papers print it: the percentage above the baseline."""
    if row is None or row["ratio"] is None:
        return _lacking(row)

    def percent(ratio: float) -> str:
        return f"{100 * (ratio - 1):,.{0 if abs(ratio - 1) >= 1 else 1}f}"

    text, low, high = f"{percent(row['ratio'])}%", row["ci_low"], row["ci_high"]
    if low is None or high is None:
        return Cell(text)
    mark = NOISE_MARK if low <= 1 <= high else ""
    return Cell(mark + text, f"{percent(low)} to {percent(high)}")
