"""The cases of `check` that have begun or ceased to fail from one run to another."""

from collections.abc import Collection

import pandas as pd

from allocbench.measure.check.analysis import CheckAnalysis
from allocbench.model.check import CheckRun, Verdict
from allocbench.render.report import Cell, Report, Table
from allocbench.reports.compare import gate, runs
from allocbench.reports.compare.gate import Trend

_FAILURES = (Verdict.FAIL, Verdict.INVALID)
_COLUMNS = ["case", "allocator", "verdict", "old_result", "new_result", "observed"]


def _trend(old: Verdict, new: Verdict) -> Trend:
    if new is not old and new in (Verdict.SKIPPED, Verdict.RECORDED):
        return Trend.UNRESOLVED  # the case no longer shows whether the allocator is right
    if old in _FAILURES or new in _FAILURES:
        return gate.of_failures(old in _FAILURES, new in _FAILURES)
    return Trend.WITHIN


def report(old: CheckRun, new: CheckRun, wanted: Collection[str], fail_unresolved: bool) -> Report:
    runs.check_usable(old, new)
    labels = runs.shared_labels(old, new, wanted)
    then = {
        (sample.case, sample.allocator): sample.verdict for sample in CheckAnalysis(old).samples
    }
    rows = [
        (s.case, s.allocator, _trend(before, s.verdict), before, s.verdict, s.observed)
        for s in CheckAnalysis(new).samples
        if s.allocator in labels and (before := then.get((s.case, s.allocator)))
    ]
    unlike = list(runs.unlike_machines(old, new))
    runs.refuse(old, new, unlike if rows else ["they have no case in common"])
    vanished, warnings = runs.unshared(old, new, old.plan.cases, new.plan.cases, wanted)
    failed, outcome = gate.conclude((row[2] for row in rows), vanished, fail_unresolved)
    shown = [
        [Cell(case), Cell(label), gate.cell(trend), *map(Cell, rest)]
        for case, label, trend, *rest in rows
        if trend is not Trend.WITHIN
    ]
    columns = ["case", "allocator", "verdict", "old", "new", "observed"]
    table = Table("Cases that changed or failed", columns, shown, key_columns=2, text_columns=6)
    return Report(
        title="Change in conformance",
        subtitle=f"From {old.folder} to {new.folder}",
        frame=pd.DataFrame(rows, columns=_COLUMNS).assign(
            old_run=str(old.folder), new_run=str(new.folder)
        ),
        tables=[table] if shown else [],
        notes=[*runs.allocator_changes(old, new, labels), *warnings, outcome],
        warnings=warnings,
        failed=failed,
    )
