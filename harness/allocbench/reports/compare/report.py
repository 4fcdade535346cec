"""The report of a comparison."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from allocbench.measure.cost.analysis import Mean
from allocbench.model.allocators import BASELINE
from allocbench.render.cells import listed, ratio_cell
from allocbench.render.report import Cell, Report, Table, Tone
from allocbench.reports.common import explanation
from allocbench.reports.compare.changes import Change, RunComparison, RunRatio, Trend
from allocbench.reports.compare.matching import RunPair
from allocbench.reports.cost import tables
from allocbench.reports.cost.report import IDENTITY_COLUMNS, mean_identity
from allocbench.stats import interval, ratios
from allocbench.stats.interval import Interval

_TONES: dict[Trend, Tone] = {
    Trend.FAILING: "failed",
    Trend.REGRESSED: "bad",
    Trend.UNRESOLVED: "plain",
    Trend.STILL_FAILING: "muted",
    Trend.FIXED: "good",
    Trend.IMPROVED: "good",
    Trend.WITHIN: "muted",
}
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
        verdict = Cell(change.verdict, tone=_TONES[change.verdict])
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


def _allocator_changes(pair: RunPair) -> Iterator[str]:
    runs = (pair.old.run, pair.new.run)
    for label in pair.labels:
        old, new = (next(a for a in run.plan.allocators if a.label == label) for run in runs)
        then, now = old.env | old.options, new.env | new.options
        if settings := [
            f"{name} from {then.get(name, 'unset')} to {now.get(name, 'unset')}"
            for name in then | now
            if then.get(name) != now.get(name)
        ]:
            yield f"The settings of {label} have changed: {', '.join(settings)}."
            continue
        hashes = {run.provenance.build_of(label) for run in runs}
        if len(hashes) == 1 and "" not in hashes:
            yield f"{label} is the same library, with the same settings, in both runs."


def report(comparison: RunComparison, fail_unresolved: bool) -> Report:
    pair, limit = comparison.pair, f"{comparison.limit * 100:g}%"
    counts = Counter(change.verdict for change in comparison.changes)
    fatal = [Trend.FAILING, Trend.REGRESSED, *[Trend.UNRESOLVED] * fail_unresolved]
    failed = any(counts[verdict] for verdict in fatal) or (fail_unresolved and bool(pair.vanished))
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Trend if counts[verdict])
    if pair.vanished:
        tally += f", and {listed(pair.vanished)} missing from the new run"
    warnings = list(dict.fromkeys(pair.warnings))
    if any(change.factor and change.factor.low is None for change in comparison.changes):
        warnings.append(
            "One block gives no interval, so it can show no regression; raise --repeat."
        )
    elif counts[Trend.UNRESOLVED]:
        warnings.append(
            f"An unresolved change may or may not be above {limit}. "
            "To settle it, measure both again with a higher --repeat."
        )
    legend = (
        f"Old and new are ratios to {BASELINE} in the same run, and a positive change is worse. "
        f"Each interval is at {comparison.confidence * 100:.4g}%, so that noise alone fails the "
        f"whole comparison at most {ratios.FALSE_ALARMS:.0%} of the time."
    )
    outcome = f"{'Failed' if failed else 'Passed'} with a limit of {limit}: {tally}."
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
            *_allocator_changes(pair),
            *warnings,
            *dict.fromkeys(_new_failures(comparison)),
            outcome,
        ],
        warnings=warnings,
        failed=failed,
    )
