"""The change in each rate from one run of `protect` or `cve replay` to another."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass

import pandas as pd

from allocbench.base.errors import UserError, suggest
from allocbench.measure.cve.analysis import ReplayAnalysis
from allocbench.measure.protect.analysis import ProtectAnalysis, score
from allocbench.measure.trials.analysis import AnyBatch, Score, setting_of
from allocbench.model.plan import Kind
from allocbench.model.protect import Part, ProbeSpec
from allocbench.model.runs import AnyRun
from allocbench.model.samples import Status
from allocbench.model.trials import STOPPED, SURVIVED, TrialRules
from allocbench.render.cells import percent
from allocbench.render.report import Cell, Report, Table
from allocbench.reports import guards
from allocbench.reports.compare import gate, runs
from allocbench.reports.compare.gate import Trend
from allocbench.reports.cve.chart import name_of
from allocbench.stats import interval, rates, ratios
from allocbench.stats.interval import Interval

_OUTCOMES = {"defeated": SURVIVED, "stop_rate": STOPPED, "rate": SURVIVED}
_TITLES = {"defeated": "Defeated", "stop_rate": "Stopped", "rate": "Stopped or harmless"}
_COLUMNS = ["case", "allocator", "metric", "old_rate", "new_rate", "change", "ci_low", "ci_high"]
_COLUMNS += ["old_status", "new_status", "verdict"]

_Row = tuple[str, str]  # its name, and the metric
_Batches = dict[_Row, dict[tuple[str, Hashable], AnyBatch]]  # by row, then by case and setting


@dataclass(frozen=True)
class RateChange:
    row: str  # a bug class, a probe, a game or a variant of a CVE case
    label: str
    metric: str
    values: tuple[float, float]  # old and new
    statuses: tuple[Status, Status]
    difference: Interval
    verdict: Trend


def _batches(run: AnyRun, label: str) -> _Batches:
    found: _Batches = defaultdict(dict)
    named: list[tuple[str, AnyBatch]]
    if run.plan.kind is Kind.CVE:
        named = [(name_of(batch), batch) for batch in ReplayAnalysis(run).replayed]
    else:
        parts = ProtectAnalysis(run).batches
        # Juliet's thousands of cases have too few trials for a row each.
        classed = parts[Part.PERSISTENT] + parts[Part.PROBES] + parts.pop(Part.JULIET)
        named = [(f"every {batch.case.group}", batch) for batch in classed]
        named += [(batch.job.case, batch) for batches in parts.values() for batch in batches]
    for row, batch in named:
        if batch.allocator == label:
            for metric in ["defeated"] if _budget(batch.job.spec) else ["stop_rate", "rate"]:
                found[row, metric][batch.job.case, setting_of(batch)] = batch
    return found


def _budget(spec: object) -> int | None:
    return spec.budget if isinstance(spec, ProbeSpec) else None


def _run_budget(run: AnyRun) -> int | None:
    """Return the budget of a run's persistent attackers, or None if it has none."""
    return next(filter(None, (_budget(job.spec) for job in run.plan.jobs.values())), None)


def _paired(old: AnyRun, new: AnyRun, label: str) -> Iterator[tuple[_Row, Score, Score]]:
    """Yield each row's two scores, over the cases and settings that both runs have."""
    then, now = _batches(old, label), _batches(new, label)
    for row in now:
        if shared := [key for key in now[row] if key in then[row]]:
            sides = ([each[row][key] for key in shared] for each in (then, now))
            if new.plan.kind is Kind.CVE:
                first, second = (Score([(1, batch) for batch in side]) for side in sides)
            else:
                first, second = map(score, sides)
            yield row, first, second


def _status(mean: Score) -> Status:
    statuses = (batch.sample.status for _, batch in mean.weighted)
    return next((status for status in statuses if status.failed), Status.OK)


def _verdict(statuses: tuple[Status, Status], difference: Interval, limit: float) -> Trend:
    failed, fails = (status.failed for status in statuses)
    if fails and not failed:
        return Trend.FAILING
    assert difference.bounds is not None
    low, high = difference.bounds
    if high < -limit:  # a batch that was void in both runs must not hide a fall in the others
        return Trend.REGRESSED
    if failed:
        return gate.of_failures(failed, fails)
    if low > 0:
        return Trend.IMPROVED
    return Trend.WITHIN if low >= -limit else Trend.UNRESOLVED


def _rules(run: AnyRun) -> dict[str, object]:
    names = [*TrialRules.__struct_fields__, *["rounds"] * (run.plan.kind is Kind.PROTECT)]
    return {f"setting {name}": repr(getattr(run.plan.settings, name)) for name in names}


def _table(changes: list[RateChange], metric: str) -> Table:
    own = [change for change in changes if change.metric == metric]
    rows = []
    for change in own:
        if change.difference.value == 0 and not any(status.failed for status in change.statuses):
            continue
        figures = [
            Cell(status, tone="failed") if status.failed else Cell(percent(value), value=value)
            for value, status in zip(change.values, change.statuses, strict=True)
        ]
        points = [f"{100 * (x or 0):+z.0f}" for x in interval.columns(change.difference)]
        figures += [Cell(points[0], value=change.difference.value), Cell(" to ".join(points[1:]))]
        rows.append([Cell(change.row), Cell(change.label), gate.cell(change.verdict), *figures])
    columns = ["case", "allocator", "verdict", "old", "new", "points", "interval"]
    title = f"{_TITLES[metric]}: the {len(rows)} of {len(own)} rates that differ or failed"
    return Table(title, columns, rows, key_columns=2, text_columns=3)


def report(
    old: AnyRun,
    new: AnyRun,
    wanted: Collection[str],
    metrics: Collection[str],
    limit: float,
    fail_unresolved: bool,
) -> Report:
    runs.check_usable(old, new)
    budgets = [_run_budget(run) for run in (old, new)]
    lacking = [run.folder for run, budget in zip((old, new), budgets, strict=True) if not budget]
    if "defeated" in metrics and lacking:
        raise UserError(f"--metric: {lacking[0]} lacks 'defeated': it has no persistent attackers")
    metrics = list(dict.fromkeys(metrics or _OUTCOMES))
    for name in metrics:
        if name not in _OUTCOMES:
            raise UserError(f"--metric: these runs have no '{name}'; {suggest(name, _OUTCOMES)}")
    labels = runs.shared_labels(old, new, wanted)
    pairs = [(label, *pair) for label in labels for pair in _paired(old, new, label)]
    pairs = [pair for metric in metrics for pair in pairs if pair[1][1] == metric]
    unlike = [*runs.unlike_machines(old, new), *runs.changed(_rules(old), _rules(new))]
    if "defeated" in metrics and not lacking:
        unlike += runs.changed(*({"attack budget": budget} for budget in budgets))
    nothing = [] if pairs else ["they have no trials of one case at one size"]
    runs.refuse(old, new, unlike or nothing)

    confidence = ratios.gate_confidence(len(pairs))
    changes = []
    for label, (row, metric), *means in pairs:
        then, now = (mean.share(_OUTCOMES[metric], confidence) for mean in means)
        statuses, difference = (_status(means[0]), _status(means[1])), rates.difference(now, then)
        verdict = _verdict(statuses, difference, limit)
        values = then.value, now.value
        changes.append(RateChange(row, label, metric, values, statuses, difference, verdict))

    before, after = (
        list(dict.fromkeys(row for row, metric in _batches(run, labels[0]) if metric in metrics))
        for run in (old, new)
    )
    compared = {change.row for change in changes}
    after = [row for row in after if row in compared or row not in before]
    vanished, warnings = runs.unshared(old, new, before, after, wanted)
    if "defeated" in metrics and len(lacking) == 1:
        warnings.append(f"{lacking[0]} lacks the figure defeated, so that is not compared.")
    warnings += guards.changes(old, new, labels)
    warnings += runs.other_changes(old, new)
    verdicts = [change.verdict for change in changes]
    if Trend.UNRESOLVED in verdicts:
        warnings.append(
            "An unresolved rate may or may not have fallen by more than the limit. "
            "To settle it, measure both again with more --trials."
        )
    failed, outcome = gate.conclude(verdicts, vanished, fail_unresolved, f"{limit * 100:g} points")
    legend = (
        "A negative change is worse, and is in percentage points. Each interval is at "
        f"{confidence * 100:.4g}%, so that noise alone fails the whole comparison at most "
        f"{ratios.FALSE_ALARMS:.0%} of the time."
    )
    rows = [
        (
            c.row,
            c.label,
            c.metric,
            *c.values,
            *interval.columns(c.difference),
            *c.statuses,
            c.verdict,
        )
        for c in changes
    ]
    return Report(
        title="Change in protection",
        subtitle=f"From {old.folder} to {new.folder}",
        frame=pd.DataFrame(rows, columns=_COLUMNS).assign(
            confidence=confidence, limit=limit, old_run=str(old.folder), new_run=str(new.folder)
        ),
        tables=[table for metric in metrics if (table := _table(changes, metric)).rows],
        notes=[legend, *runs.allocator_changes(old, new, labels), *warnings, outcome],
        warnings=warnings,
        failed=failed,
    )
