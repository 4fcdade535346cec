"""The report of `allocbench check`: a verdict on each allocator, and the evidence for it."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from allocbench.measure.check.analysis import CheckAnalysis, Conclusion, Conformance, cause_of
from allocbench.model.check import CheckSample, Level, Verdict
from allocbench.render.cells import ABSENT, listed
from allocbench.render.report import Cell, Report, Table
from allocbench.reports.common import busy

_COLUMNS = [
    "case",
    "level",
    "allocator",
    "verdict",
    "expected",
    "observed",
    "value",
    "unit",
    "topic",
]
_DEPLOYMENT = {
    "startup_time": "start-up",
    "reserved_address_space": "address space",
    "mappings_per_gib": "mappings",
    "lowest_address_limit": "lowest ulimit -v",
}
_CONCLUSIONS = {
    Conclusion.NOT_CHECKED: Cell("not checked: it did not serve the cases", tone="failed"),
    Conclusion.BROKEN: Cell("breaks the contract", tone="failed"),
    Conclusion.DIFFERS: Cell("differs from glibc where programs rely on it", tone="bad"),
    Conclusion.INCOMPLETE: Cell("incomplete", tone="muted"),
    Conclusion.NO_FAULT: Cell("no fault found", tone="good"),
    Conclusion.NOTHING_GRADED: Cell("nothing graded"),
}


def report(analysis: CheckAnalysis) -> Report:
    rows = [
        (
            *(s.case, case.level, s.allocator, s.verdict, case.expected, s.observed),
            *(s.metrics.value if s.metrics else None, case.unit, case.topic),
        )
        for s in analysis.samples
        for case in [analysis.case(s)]
    ]
    makers = (_recorded, _deployment, _limits, _each_failure, _failures, _verdicts)
    tables = (make(analysis) for make in makers)
    warnings = _busy(analysis)
    return Report(
        title="Is it a correct malloc?",
        frame=pd.DataFrame(rows, columns=_COLUMNS).astype({"value": float}),
        tables=[table for table in tables if table.rows],
        notes=[*warnings, *_notes(analysis)],
        warnings=warnings,
        headline_last=True,
    )


def _with_verdict(analysis: CheckAnalysis, verdict: Verdict) -> list[CheckSample]:
    return [sample for sample in analysis.samples if sample.verdict is verdict]


def _tally(results: Conformance, level: Level) -> Cell:
    passed, failed = (results.count(verdict, level) for verdict in (Verdict.PASS, Verdict.FAIL))
    if not passed + failed:
        return ABSENT
    return Cell(f"{passed} of {passed + failed}", tone="failed" if failed else "good")


def _verdicts(analysis: CheckAnalysis) -> Table:
    rows, levels = [], (Level.MUST, Level.COMPATIBLE)
    for label in analysis.run.plan.labels:
        results = Conformance([(analysis, label)])
        tallies = [_tally(results, level) for level in levels]
        skipped = Cell(str(results.count(Verdict.SKIPPED)))
        rows.append([Cell(label), _CONCLUSIONS[results.conclusion], *tallies, skipped])
    return Table("Cases passed", ["allocator", "verdict", *levels, "skipped"], rows, text_columns=2)


def _failures(analysis: CheckAnalysis) -> Table:
    """One bug often fails dozens of cases, so those that ended in the same way share a row."""
    causes: dict[tuple[str, str], list[CheckSample]] = defaultdict(list)
    for sample in _with_verdict(analysis, Verdict.FAIL):
        causes[sample.allocator, cause_of(sample)].append(sample)
    rows = []
    for (label, cause), samples in sorted(causes.items(), key=lambda c: (c[0][0], -len(c[1]))):
        samples.sort(key=lambda sample: analysis.case(sample).level is not Level.MUST)
        first, cases = analysis.case(samples[0]), listed([sample.case for sample in samples])
        if len(samples) == 1:
            cause = f"{samples[0].observed}. Expected: {first.expected}"
        rows.append(list(map(Cell, (label, cases, first.level, cause))))
    columns = ["allocator", "cases", "level", "cause"]
    return Table("Failures", columns, rows, text_columns=len(columns))


def _each_failure(analysis: CheckAnalysis) -> Table:
    rows = [
        list(map(Cell, (s.allocator, s.case, case.level, case.expected, s.observed)))
        for s in _with_verdict(analysis, Verdict.FAIL)
        for case in [analysis.case(s)]
    ]
    columns = ["allocator", "case", "level", "expected", "observed"]
    return Table("Each failure", columns, rows, text_columns=len(columns), detail=True)


def _deployment(analysis: CheckAnalysis) -> Table:
    def cell(value: float | None) -> Cell:
        return (
            ABSENT if value is None else Cell(f"{value:,.0f}" if value >= 100 else f"{value:.3g}")
        )

    plan = analysis.run.plan
    values = {(s.allocator, s.case): s.metrics.value for s in analysis.samples if s.metrics}
    cases = [case for case in _DEPLOYMENT if case in plan.cases]
    columns = [f"{_DEPLOYMENT[case]} ({plan.cases[case].unit})" for case in cases]
    rows = [
        [Cell(label), *(cell(values.get((label, case))) for case in cases)]
        for label in plan.labels
        if any((label, case) in values for case in cases)
    ]
    return Table("What a deployment needs", ["allocator", *columns], rows)


def _limits(analysis: CheckAnalysis) -> Table:
    """Variants of one allocator share a row."""
    declared: dict[str, list[str]] = defaultdict(list)
    for allocator in analysis.run.plan.allocators:
        for limit in allocator.limits:
            declared[limit].append(allocator.label)
    rows = [[Cell(", ".join(labels)), Cell(limit)] for limit, labels in declared.items()]
    caption = [
        "As each manifest declares them. One that names a case excuses that case's cost, and "
        "nothing else."
    ]
    columns = ["allocators", "limit"]
    return Table("Limits of the design", columns, rows, text_columns=2, caption=caption)


def _recorded(analysis: CheckAnalysis) -> Table:
    """Allocators that behave alike share a row."""
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for sample in _with_verdict(analysis, Verdict.RECORDED):
        alike[sample.case, sample.observed].append(sample.allocator)
    rows = [
        [Cell(case), Cell(", ".join(labels)), Cell(observed)]
        for (case, observed), labels in alike.items()
    ]
    return Table("Recorded, not graded", ["case", "allocators", "observed"], rows, text_columns=3)


def _busy(analysis: CheckAnalysis) -> list[str]:
    doubt = "A case that timed out or cost too much may pass on a quiet one."
    failed = _with_verdict(analysis, Verdict.FAIL)
    return [f"{said} {doubt}" for said in busy(analysis.run.provenance.host) if failed]


def _notes(analysis: CheckAnalysis) -> Iterator[str]:
    run = analysis.run
    unserved = {s.allocator: s.observed for s in _with_verdict(analysis, Verdict.INVALID)}
    for label, reason in unserved.items():
        yield f"{label} was not checked: {reason}."
    skipped: dict[str, list[CheckSample]] = defaultdict(list)
    for sample in _with_verdict(analysis, Verdict.SKIPPED):
        skipped[sample.observed].append(sample)
    for reason, group in skipped.items():
        cases = ", ".join(dict.fromkeys(sample.case for sample in group))
        labels = dict.fromkeys(sample.allocator for sample in group)
        whose = "" if len(labels) == len(run.plan.allocators) else f" for {', '.join(labels)}"
        yield f"Skipped {cases}{whose}: {reason}."
    if _with_verdict(analysis, Verdict.FAIL):
        yield (
            f"To repeat one case, add -b CASE --seed {run.plan.seed}. `allocbench report` with "
            f"--details lists each failure, and the logs are in {run.folder}."
        )
    if left_out := run.plan.settings.left_out:
        yield f"--thorough adds {left_out} heavier cases."
