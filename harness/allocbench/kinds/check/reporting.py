"""The report of a `check` run: a verdict for each allocator, then the evidence."""

from collections import defaultdict
from collections.abc import Iterator

from allocbench.allocators.catalogue import BASELINE
from allocbench.kinds.check.contract import (
    COMPATIBLE,
    FAIL,
    INVALID,
    MUST,
    PASS,
    RECORDED,
    SKIPPED,
)
from allocbench.plan import Sample
from allocbench.render.report import Cell, Report, Table
from allocbench.store import Run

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
_BEYOND_THE_EMULATOR = f"the emulator cannot run it, since {BASELINE} fails it too"
_DEPLOYMENT = {
    "startup_time": "start-up",
    "reserved_address_space": "address space",
    "mappings_per_gib": "mappings",
    "lowest_address_limit": "lowest ulimit -v",
}


def samples(run: Run) -> list[Sample]:
    """In the plan's order, each with its case's level and expectation."""
    stored = {sample["job"]: sample for sample in run.samples}
    if run.emulated:
        failed = (sample for sample in run.samples if sample["verdict"] == FAIL)
        beyond = {sample["case"] for sample in failed if sample["allocator"] == BASELINE}
        excused = {"status": "ok", "verdict": SKIPPED, "observed": _BEYOND_THE_EMULATOR}
        stored |= {s["job"]: s | excused for s in run.samples if s["case"] in beyond}
    return [
        {key: run.plan.cases[job.case][key] for key in ("topic", "level", "expected", "unit")}
        | stored[job.id]
        for job in run.plan.jobs.values()
        if job.id in stored
    ]


def report(run: Run) -> Report:
    import pandas as pd  # not before now, so that its threads do not run beside the cases

    results = samples(run)
    tables = [_recorded(results), _deployment(run, results), _limits(run), _failures(results)]
    return Report(
        title="Is it a correct malloc?",
        frame=pd.DataFrame([s | s.get("metrics", {}) for s in results], columns=_COLUMNS),
        tables=[table for table in [*tables, _verdicts(run, results)] if table.rows],
        notes=list(_notes(run, results)),
        headline_last=True,
        failed=any(sample["verdict"] in (FAIL, INVALID) for sample in results),
    )


def _tally(own: list[Sample], level: str) -> Cell:
    verdicts = [s["verdict"] for s in own if s["level"] == level and s["verdict"] in (PASS, FAIL)]
    if not verdicts:
        return Cell("–", tone="muted")
    tally = f"{verdicts.count(PASS)} of {len(verdicts)}"
    return Cell(tally, tone="failed" if FAIL in verdicts else "good")


def _conclusion(own: list[Sample], planned: int) -> Cell:
    verdicts = {sample["verdict"] for sample in own}
    failed = {sample["level"] for sample in own if sample["verdict"] == FAIL}
    if INVALID in verdicts:
        return Cell("not checked: it did not serve the cases", tone="failed")
    if MUST in failed:
        return Cell("breaks the contract", tone="failed")
    if COMPATIBLE in failed:
        return Cell("differs from glibc where programs rely on it", tone="bad")
    if len(own) < planned:
        return Cell("incomplete", tone="muted")
    return Cell("no fault found", tone="good") if PASS in verdicts else Cell("nothing graded")


def _verdicts(run: Run, results: list[Sample]) -> Table:
    rows = []
    for label in (allocator.label for allocator in run.plan.allocators):
        own = [sample for sample in results if sample["allocator"] == label]
        skipped = sum(s["verdict"] == SKIPPED and s["level"] != RECORDED for s in own)
        tallies = [_tally(own, MUST), _tally(own, COMPATIBLE), Cell(str(skipped))]
        rows.append([Cell(label), _conclusion(own, len(run.plan.cases)), *tallies])
    columns = ["allocator", "verdict", MUST, COMPATIBLE, "skipped"]
    return Table("Cases passed", columns, rows, text_columns=2)


def _failures(results: list[Sample]) -> Table:
    failed = [sample for sample in results if sample["verdict"] == FAIL]
    failed.sort(key=lambda sample: (sample["allocator"], sample["level"] != MUST))
    columns = ["allocator", "case", "level", "expected", "observed"]
    rows = [[Cell(sample[column]) for column in columns] for sample in failed]
    return Table("Failures", columns, rows, text_columns=len(columns))


def _figure(sample: Sample | None) -> Cell:
    if not sample or "metrics" not in sample:
        return Cell("–", tone="muted")
    value = sample["metrics"]["value"]
    return Cell(f"{value:,.0f}" if value >= 100 else f"{value:.3g}")


def _deployment(run: Run, results: list[Sample]) -> Table:
    found = {(sample["allocator"], sample["case"]): sample for sample in results}
    cases = [case for case in _DEPLOYMENT if case in run.plan.cases]
    columns = [f"{_DEPLOYMENT[case]} ({run.plan.cases[case]['unit']})" for case in cases]
    rows = [
        [Cell(allocator.label), *(_figure(found.get((allocator.label, case))) for case in cases)]
        for allocator in run.plan.allocators
        if any("metrics" in found.get((allocator.label, case), ()) for case in cases)
    ]
    return Table("What a deployment needs", ["allocator", *columns], rows)


def _limits(run: Run) -> Table:
    """Variants of one allocator share a row."""
    declared: dict[str, list[str]] = defaultdict(list)
    for allocator in run.plan.allocators:
        for limit in allocator.limits:
            declared[limit].append(allocator.label)
    rows = [[Cell(", ".join(labels)), Cell(limit)] for limit, labels in declared.items()]
    caption = ["As each manifest declares them. They excuse no failed case."]
    columns = ["allocators", "limit"]
    return Table("Limits of the design", columns, rows, text_columns=2, caption=caption)


def _recorded(results: list[Sample]) -> Table:
    """Allocators that behave alike share a row."""
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for sample in results:
        if sample["verdict"] == RECORDED:
            alike[sample["case"], sample["observed"]].append(sample["allocator"])
    rows = [
        [Cell(case), Cell(", ".join(labels)), Cell(observed)]
        for (case, observed), labels in alike.items()
    ]
    return Table("Recorded, not graded", ["case", "allocators", "observed"], rows, text_columns=3)


def _notes(run: Run, results: list[Sample]) -> Iterator[str]:
    unserved = {s["allocator"]: s["observed"] for s in results if s["verdict"] == INVALID}
    for label, reason in unserved.items():
        yield f"{label} was not checked: {reason}."
    skipped: dict[str, list[Sample]] = defaultdict(list)
    for sample in results:
        if sample["verdict"] == SKIPPED:
            skipped[sample["observed"]].append(sample)
    for reason, group in skipped.items():
        cases = ", ".join(dict.fromkeys(sample["case"] for sample in group))
        labels = dict.fromkeys(sample["allocator"] for sample in group)
        whose = "" if len(labels) == len(run.plan.allocators) else f" for {', '.join(labels)}"
        yield f"Skipped {cases}{whose}: {reason}."
    if any(sample["verdict"] == FAIL for sample in results):
        yield f"To repeat one case, add -b CASE --seed {run.plan.seed}. Logs are in {run.folder}."
    if left_out := run.plan.settings["left_out"]:
        yield f"--thorough adds {left_out} heavier cases."
