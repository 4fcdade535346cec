"""The report of `cve verify`."""

import pandas as pd

from allocbench.measure.cve.analysis import VerifyAnalysis
from allocbench.model.cve import Verification, VerifySample
from allocbench.model.samples import Status
from allocbench.render.cells import ABSENT
from allocbench.render.report import Cell, Report, Table
from allocbench.reports.common import status_cell

_COLUMNS = ["case", "kind", "check", "allocator", "status", "observed"]
_HEADINGS = ["valgrind finds", "fixed code", "under glibc", "fixed code runs under"]


def _cell(findings: list[VerifySample], check: Verification) -> Cell:
    if not findings:
        return ABSENT
    if not all(sample.ok for sample in findings):
        return Cell("FAILED", tone="failed")
    quiet = check is Verification.NO_ALARM
    return Cell(f"{len(findings)} allocators" if quiet else findings[0].observed, tone="good")


def report(analysis: VerifyAnalysis) -> Report:
    cases, unavailable = analysis.run.plan.cases, analysis.run.plan.settings.unavailable
    rows = []
    for case in cases.values():
        cells = [
            _cell(analysis.findings.get((case.id, check), []), check) for check in Verification
        ]
        if case.id in unavailable:
            cells[0] = status_cell(Status.UNAVAILABLE)
        rows.append([Cell(case.id), Cell(case.kind), *cells])
    data: list[tuple[str | None, ...]] = [
        (case_id, cases[case_id].kind, check, sample.allocator, sample.status, sample.observed)
        for (case_id, check), findings in analysis.findings.items()
        for sample in findings
    ]
    data += [
        (c, cases[c].kind, None, None, Status.UNAVAILABLE, why) for c, why in unavailable.items()
    ]
    failures = [(sample.case, sample.observed) for sample in analysis.samples if not sample.ok]
    return Report(
        title="CVE cases: ground truth",
        frame=pd.DataFrame(data, columns=_COLUMNS),
        tables=[Table("Checks", ["case", "kind", *_HEADINGS], rows, text_columns=6)],
        notes=[f"{case_id}: {seen}" for case_id, seen in [*failures, *unavailable.items()]],
    )
