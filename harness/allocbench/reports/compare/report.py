"""The report of a comparison of costs."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from allocbench.measure.cost.analysis import Mean
from allocbench.model.allocators import BASELINE
from allocbench.render.cells import ratio_cell
from allocbench.render.report import Cell, Report, Table
from allocbench.reports.common import explanation
from allocbench.reports.compare import gate, runs
from allocbench.reports.compare.changes import Change, RunComparison, RunRatio
from allocbench.reports.compare.gate import Trend
from allocbench.reports.compare.matching import RunPair
from allocbench.reports.cost import tables
from allocbench.reports.cost.report import IDENTITY_COLUMNS, mean_identity
from allocbench.stats import interval, ratios
from allocbench.stats.interval import Interval

_TITLES = {"time": "Time or score", "cpu": "CPU time", "memory": "Peak memory"}
_FIGURES = ("old_ratio", "new_ratio", "change", "ci_low", "ci_high")
_COLUMNS = (
    *(*IDENTITY_COLUMNS, "allocator", "metric", *_FIGURES),
    *("old_n", "new_n", "old_status", "new_status", "verdict"),
)


def _row(pair: RunPair, change: Change) -> tuple[Any, ...]:
    subject, old, new, factor = change.subject, change.old, change.new, change.factor
    if isinstance(subject, Mean):
        identity, metric = mean_identity(pair.new, subject), change.metric
    else:
        identity = tuple(pair.new.cases[subject].identity.values())
        metric = pair.new.headline(subject, change.metric)
    return (
        *(*identity, change.label, metric),
        *(each.logs and each.logs.interval().value for each in (old, new)),
        *interval.columns(factor),
        *(old.n, new.n, _status(old), _status(new), change.verdict),
    )


def _status(ratio: RunRatio) -> str:
    return f"{ratio.status} under {BASELINE}" if ratio.under_baseline else ratio.status


def _ratio(ratio: RunRatio) -> Cell:
    if ratio.logs:
        return ratio_cell(Interval(ratio.logs.interval().value))
    return (
        Cell(_status(ratio), tone="failed")
        if ratio.status.failed
        else Cell("no ratio", tone="muted")
    )


def _percentages(factor: Interval | None) -> tuple[Cell, Cell]:
    change = Cell(f"{factor.value - 1:+z.1%}", value=factor.value) if factor else Cell("")
    if not factor or factor.low is None or factor.high is None:
        return change, Cell("")
    high = f"{factor.high - 1:+z.1%}" if factor.high < 100 else "over 100×"
    return change, Cell(f"{factor.low - 1:+z.1%} to {high}", value=factor.low)


def _table(comparison: RunComparison, metric: str) -> Table:
    analysis = comparison.pair.new
    names = tables.row_names(analysis)
    columns = ["benchmark", "allocator", "verdict", "old", "new", "change", "interval"]
    table = Table(_TITLES.get(metric, metric), columns, [], key_columns=2, text_columns=3)
    for change in (change for change in comparison.changes if change.metric == metric):
        if isinstance(change.subject, Mean):
            name, rows = tables.mean_name(analysis, change.subject), table.footer
        else:
            name, rows = names[change.subject], table.rows
        verdict = gate.cell(change.verdict)
        figures = (_ratio(change.old), _ratio(change.new), *_percentages(change.factor))
        rows.append([Cell(name), Cell(change.label), verdict, *figures])
    return table


def _new_failures(comparison: RunComparison) -> Iterator[str]:
    new = comparison.pair.new
    names = tables.row_names(new)
    for change in comparison.changes:
        if change.verdict == Trend.FAILING and isinstance(key := change.subject, str):
            first = (new.failures.get((key, change.label)) or new.failures[key, BASELINE])[0]
            yield f"{first.allocator} now fails on {names[key]}: {explanation(new.run, first)}"


def report(comparison: RunComparison, fail_unresolved: bool) -> Report:
    pair, limit = comparison.pair, f"{comparison.limit * 100:g}%"
    verdicts = [change.verdict for change in comparison.changes]
    failed, outcome = gate.conclude(verdicts, pair.vanished, fail_unresolved, limit)
    warnings = list(dict.fromkeys(pair.warnings))
    if any(change.factor and change.factor.low is None for change in comparison.changes):
        warnings.append(
            "One block gives no interval, so it can show no regression; raise --repeat."
        )
    elif Trend.UNRESOLVED in verdicts:
        warnings.append(
            f"An unresolved change may or may not be above {limit}. "
            "To settle it, measure both again with a higher --repeat."
        )
    legend = (
        f"Old and new are ratios to {BASELINE} in the same run, and a positive change is worse. "
        f"Each interval is at {comparison.confidence * 100:.4g}%, so that noise alone fails the "
        f"whole comparison at most {ratios.FALSE_ALARMS:.0%} of the time."
    )
    frame = pd.DataFrame([_row(pair, c) for c in comparison.changes], columns=list(_COLUMNS))
    return Report(
        title="Change in allocator cost",
        subtitle=f"From {pair.old.run.folder} to {pair.new.run.folder}",
        frame=frame.astype(dict.fromkeys(_FIGURES, float)).assign(
            confidence=comparison.confidence,
            limit=comparison.limit,
            old_run=str(pair.old.run.folder),
            new_run=str(pair.new.run.folder),
        ),
        tables=[_table(comparison, metric) for metric in pair.metrics],
        notes=[
            legend,
            *runs.allocator_changes(pair.old.run, pair.new.run, pair.labels),
            *warnings,
            *dict.fromkeys(_new_failures(comparison)),
            outcome,
        ],
        warnings=warnings,
        failed=failed,
    )
