"""The report of a comparison."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from allocbench.allocators.catalogue import BASELINE
from allocbench.analyse import stats
from allocbench.compare import changes
from allocbench.compare.changes import Change, Comparison
from allocbench.compare.matching import Pair
from allocbench.kinds.run import tables
from allocbench.kinds.run.summary import Estimate, Mean
from allocbench.render.report import Cell, Report, Table, Tone

# In the order in which they are counted.
_TONES: dict[str, Tone] = {
    changes.FAILING: "failed",
    changes.REGRESSED: "bad",
    changes.UNRESOLVED: "plain",
    changes.STILL_FAILING: "muted",
    changes.FIXED: "good",
    changes.IMPROVED: "good",
    changes.WITHIN: "muted",
}
_TITLES = {"time": "Time or score", "cpu": "CPU time", "memory": "Peak memory"}
_FIGURES = ("old_ratio", "new_ratio", "change", "ci_low", "ci_high")
_COLUMNS = (
    *("suite", "benchmark", "size", "threads", "params", "allocator", "metric", *_FIGURES),
    *("old_n", "new_n", "old_status", "new_status", "verdict"),
)


def _row(pair: Pair, change: Change) -> tuple[Any, ...]:
    subject, old, new, factor = change.subject, change.old, change.new, change.factor
    if isinstance(subject, Mean):
        sizes = {pair.new.cases[key].size for key in subject.cases}
        size, metric = min(sizes) if len(sizes) == 1 else "", change.metric
        identity = (subject.suite, "geomean", size, subject.threads, "")
    else:
        identity = tuple(pair.new.cases[subject].identity.values())
        metric = pair.new.headline(subject, change.metric)
    return (
        *(*identity, change.label, metric),
        *(estimate.ratio and estimate.ratio.value for estimate in (old, new)),
        *((factor.value, factor.low, factor.high) if factor else (None, None, None)),
        *(old.n, new.n, old.status, new.status, change.verdict),
    )


def _ratio(estimate: Estimate) -> Cell:
    if estimate.ratio:
        return Cell(tables.relative(estimate, "").text.removeprefix(tables.NOISE_MARK))
    if estimate.status in ("ok", "unavailable"):
        return Cell("no ratio", tone="muted")
    return Cell(estimate.status, tone="failed")


def _percentages(factor: stats.Ratio | None) -> tuple[Cell, Cell]:
    change = Cell(f"{factor.value - 1:+z.1%}", value=factor.value) if factor else Cell("")
    if not factor or factor.low is None or factor.high is None:
        return change, Cell("")
    high = f"{factor.high - 1:+z.1%}" if factor.high < 100 else "over 100×"
    return change, Cell(f"{factor.low - 1:+z.1%} to {high}", value=factor.low)


def _table(comparison: Comparison, metric: str) -> Table:
    summary = comparison.pair.new
    names = tables.row_names(summary)
    columns = ["benchmark", "allocator", "verdict", "old", "new", "change", "interval"]
    table = Table(_TITLES.get(metric, metric), columns, [], key_columns=2, text_columns=3)
    for change in (change for change in comparison.changes if change.metric == metric):
        if isinstance(change.subject, Mean):
            name, rows = tables.mean_name(summary, change.subject), table.footer
        else:
            name, rows = names[change.subject], table.rows
        verdict = Cell(change.verdict, tone=_TONES[change.verdict])
        figures = (_ratio(change.old), _ratio(change.new), *_percentages(change.factor))
        rows.append([Cell(name), Cell(change.label), verdict, *figures])
    return table


def _new_failures(comparison: Comparison) -> Iterator[str]:
    new = comparison.pair.new
    names = tables.row_names(new)
    for change in comparison.changes:
        if change.verdict == changes.FAILING and isinstance(key := change.subject, str):
            first = (new.failures.get((key, change.label)) or new.failures[key, BASELINE])[0]
            where = f" See {new.run.folder / first['log']}" if "log" in first else ""
            detail = str(first.get("detail", first["status"])).rstrip(".")
            yield f"{first['allocator']} now fails on {names[key]}: {detail}.{where}"


def _allocator_changes(pair: Pair) -> Iterator[str]:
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
        hashes = {run.provenance["libraries"].get(label, {}).get("sha256") for run in runs}
        if len(hashes) == 1 and None not in hashes:
            yield f"{label} is the same library, with the same settings, in both runs."


def report(comparison: Comparison, fail_unresolved: bool) -> Report:
    pair, limit = comparison.pair, f"{comparison.limit * 100:g}%"
    counts = Counter(change.verdict for change in comparison.changes)
    fatal = [changes.FAILING, changes.REGRESSED, *[changes.UNRESOLVED] * fail_unresolved]
    failed = any(counts[verdict] for verdict in fatal)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _TONES if counts[verdict])
    warnings = list(dict.fromkeys(pair.warnings))
    if any(change.factor and change.factor.low is None for change in comparison.changes):
        warnings.append(
            "One block gives no interval, so it can show no regression; raise --repeat."
        )
    elif counts[changes.UNRESOLVED]:
        warnings.append(
            f"An unresolved change may or may not be above {limit}. "
            "To settle it, measure both again with a higher --repeat."
        )
    legend = (
        f"Old and new are ratios to {BASELINE} in the same run, and a positive change is worse. "
        f"Each interval is at {comparison.confidence * 100:.4g}%, so that noise alone fails the "
        f"whole comparison at most {stats.FALSE_ALARMS:.0%} of the time."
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
