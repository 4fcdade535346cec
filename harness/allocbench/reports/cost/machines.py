"""Sets runs from several machines side by side.

Each cell comes from one run, so no ratio is ever formed across machines.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pandas as pd

from allocbench.measure.cost.analysis import CostAnalysis, Estimate
from allocbench.model.cost import CostRun
from allocbench.model.samples import Status
from allocbench.render.cells import ABSENT
from allocbench.render.report import Cell, Report, Table
from allocbench.reports.cost import tables

_Row = tuple[str, str]  # a benchmark or a mean, and an allocator


@dataclass
class _Column:
    """One machine's runs of different suites."""

    machine: str
    analyses: list[CostAnalysis] = field(default_factory=list)
    title: str = ""

    @property
    def memory_method(self) -> str:
        return self.analyses[0].run.provenance.memory_method

    def has_room_for(self, analysis: CostAnalysis) -> bool:
        taken = {case.suite for own in self.analyses for case in own.cases.values()}
        return (
            self.machine == _machine(analysis.run)
            and self.memory_method == analysis.run.provenance.memory_method
            and taken.isdisjoint(case.suite for case in analysis.cases.values())
        )


def _machine(run: CostRun) -> str:
    emulated = ", emulated" if run.emulated else ""
    return f"{run.plan.arch} ({run.provenance.host.name}{emulated})"


def _columns(analyses: list[CostAnalysis]) -> list[_Column]:
    columns: list[_Column] = []
    for analysis in analyses:
        column = next((column for column in columns if column.has_room_for(analysis)), None)
        if column is None:
            columns.append(column := _Column(_machine(analysis.run)))
        column.analyses.append(analysis)
    count = Counter(column.machine for column in columns)
    for column in columns:
        folder = column.analyses[0].run.folder
        column.title = column.machine + (f" {folder}" if count[column.machine] > 1 else "")
    return columns


def _cell(analysis: CostAnalysis, estimate: Estimate) -> Cell:
    if not analysis.has_ratios and estimate.status in (Status.OK, Status.UNAVAILABLE):
        return Cell("emulated", tone="muted")
    if estimate.status is Status.OK and estimate.ratio is None:
        return Cell("no baseline", tone="muted")
    return tables.relative(estimate, "")


def _table(title: str, metric: str, columns: list[_Column]) -> Table:
    cases: dict[_Row, dict[str, Cell]] = defaultdict(dict)
    means: dict[_Row, dict[str, Cell]] = defaultdict(dict)
    for column in columns:
        for analysis in column.analyses:
            others = analysis.others
            for key, label in ((key, label) for key in analysis.cases for label in others):
                cases[key, label][column.title] = _cell(
                    analysis, analysis.shown(key, label, metric)
                )
            for mean in (mean for mean in analysis.means if mean.metric == metric):
                for label in others:
                    row = (f"{mean.suite}/t{mean.threads} geomean", label)
                    means[row][column.title] = _cell(analysis, mean.estimates[label])
    titles = [column.title for column in columns]

    def lines(rows: dict[_Row, dict[str, Cell]]) -> list[list[Cell]]:
        order = list(dict.fromkeys(name for name, _ in rows))
        return [
            [*map(Cell, row), *(rows[row].get(title, ABSENT) for title in titles)]
            for row in sorted(rows, key=lambda row: order.index(row[0]))
        ]

    heading = ["benchmark", "allocator", *titles]
    table = Table(title, heading, lines(cases), lines(means), key_columns=2, text_columns=2)
    return replace(table, name=f"machines {metric}")


def _notes(columns: list[_Column]) -> Iterator[str]:
    analyses = [analysis for column in columns for analysis in column.analyses]
    covered: dict[tuple[str, int, str], list[set[str]]] = defaultdict(list)
    settings = defaultdict(set)
    for analysis in analyses:
        for mean in (mean for mean in analysis.means if mean.cases):
            covered[mean.suite, mean.threads, mean.metric].append(set(mean.cases))
        for a in analysis.run.plan.allocators:
            settings[a.label].add((a.name, a.version, *sorted((a.options | a.env).items())))
    uneven = {k for sets in covered.values() for k in set.union(*sets) - set.intersection(*sets)}
    if uneven:
        listed = ", ".join(sorted(uneven))
        yield f"The geometric means cover different benchmarks. Only some include {listed}."
    if unlike := [label for label, seen in settings.items() if len(seen) > 1]:
        yield f"Not the same version or settings in every run: {', '.join(unlike)}."
    if any(not analysis.has_ratios for analysis in analyses):
        yield "Emulated runs measure mostly the emulator; --emulated-ratios shows them anyway."
    baseline = analyses[0].baseline
    yield f"Each figure is a ratio to {baseline} in the same run, with its 95% interval."


def report(analyses: list[CostAnalysis]) -> Report | None:
    """Return None unless the runs come from more than one machine or architecture."""
    if len({_machine(analysis.run) for analysis in analyses}) < 2:
        return None
    columns = _columns(analyses)
    found = [_table("Time or score", "time", columns)]
    for method in dict.fromkeys(column.memory_method for column in columns):
        alike = [column for column in columns if column.memory_method == method]
        found.append(_table(f"Peak memory, {method}", "memory", alike))
    return Report("Allocator cost by architecture", pd.DataFrame(), found, list(_notes(columns)))
