"""The report of `cve verify`."""

from allocbench.kinds.verify.planning import CHECKS, QUIET
from allocbench.plan import Sample
from allocbench.render.report import Cell, Report, Table
from allocbench.store import Run

_COLUMNS = ["case", "kind", "check", "allocator", "status", "observed"]
_HEADINGS = ["valgrind finds", "fixed code", "under glibc", "fixed code runs under"]


def samples(run: Run) -> list[Sample]:
    return [
        {"kind": run.plan.cases[job.case]["kind"]} | job.spec | sample
        for job, sample in run.finished()
    ]


def _cell(results: list[Sample]) -> Cell:
    if not results:
        return Cell("–", tone="muted")
    if any(sample["status"] != "ok" for sample in results):
        return Cell("FAILED", tone="failed")
    quiet = results[0]["check"] == QUIET
    return Cell(f"{len(results)} allocators" if quiet else results[0]["observed"], tone="good")


def report(run: Run) -> Report:
    import pandas as pd  # not before now, so that its threads do not run beside the checks

    results, unavailable = samples(run), run.plan.settings["unavailable"]
    rows, absent = [], []
    for case_id, case in run.plan.cases.items():
        own = [sample for sample in results if sample["case"] == case_id]
        cells = [_cell([sample for sample in own if sample["check"] == check]) for check in CHECKS]
        if reason := unavailable.get(case_id):
            cells[0] = Cell("unavailable", tone="muted")
            row = {"case": case_id, "kind": case["kind"], "status": "unavailable"}
            absent.append(row | {"observed": reason})
        rows.append([Cell(case_id), Cell(case["kind"]), *cells])
    failures = [sample for sample in results if sample["status"] != "ok"]
    return Report(
        title="CVE cases: ground truth",
        frame=pd.DataFrame(results + absent, columns=_COLUMNS),
        tables=[Table("Checks", ["case", "kind", *_HEADINGS], rows, text_columns=6)],
        notes=[f"{s['case']}: {s['observed']}" for s in failures + absent],
        failed=bool(failures),
    )
