"""The report of `cve replay`: each case in full, then a matrix for each kind of case."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from allocbench.measure.cve.analysis import (
    CveBatch,
    ReplayAnalysis,
    is_totalled,
    program_of,
    totals,
)
from allocbench.measure.trials.analysis import Score
from allocbench.model.cve import CveCase, CveKind, ReplayRun
from allocbench.model.samples import Status
from allocbench.model.trials import STOPPED, Ending, Outcome
from allocbench.render.cells import ABSENT, percent, share_cell
from allocbench.render.report import Cell, Report, Table
from allocbench.reports.common import (
    BATCH_COLUMNS,
    batch_columns,
    no_credit,
    protection_tone,
    status_cell,
)
from allocbench.reports.cve import chart

_COLUMNS = ["case", "kind", "allocator", *BATCH_COLUMNS]
_COLUMNS += ["variant", "generic", "converted", "software", "version", "bug_class", "status"]
# Each matrix has a title, a kind of case, and whether those cases are generic.
_MATRICES = (
    (
        "Generic models: sizes or order are not from a source, so there is no total",
        CveKind.MODEL,
        True,
    ),
    ("Models: small programs with the published bug's sizes and order", CveKind.MODEL, False),
    ("Real releases", CveKind.REAL, False),
)


def report(analysis: ReplayAnalysis) -> Report:
    plan, batches = analysis.run.plan, analysis.batches
    rows = [
        (
            *(chart.name_of(b), b.case.kind, b.allocator, *batch_columns(b), b.job.spec.variant),
            *(b.case.generic, b.case.converted, b.case.software, b.case.version, b.case.bug_class),
            b.sample.status,
        )
        for b in batches
    ]
    tables = [_case_table(analysis, case) for case in plan.cases.values()]
    for title, kind, generic in _MATRICES:
        members = [b for b in batches if (b.case.kind, b.case.generic) == (kind, generic)]
        tables.append(_matrix(title, members, kind, plan.labels))
    return Report(
        title="CVE replay",
        frame=pd.DataFrame(rows, columns=_COLUMNS, dtype=object),
        tables=[table for table in tables if table.rows],
        notes=list(_notes(analysis)),
        figures=chart.figures(batches, plan.labels),
        headline_last=True,
    )


def _verdict(batch: CveBatch | None) -> Cell:
    """Show the commonest outcome, and the share stopped if that does not follow from it."""
    if batch is None:
        return ABSENT
    if batch.sample.status is Status.UNAVAILABLE:
        return status_cell(batch.sample.status)
    commonest = max((o for o in Outcome if o is not Outcome.INVALID), key=batch.counts.__getitem__)
    stopped, survived, share = batch.stop_rate, batch.rate, batch.share([commonest])
    if not stopped or not survived or not share:
        return share_cell(None)
    text = commonest if share.value == 1 else f"{percent(share.value)} {commonest}"
    also = stopped.value != (share.value if commonest in STOPPED else 0)
    detail = f"{percent(stopped.value)} stopped" if also else ""
    tone = protection_tone(stopped.value, survived.value)
    return Cell(text, detail, tone, value=stopped.value, share=stopped.value)


def _total(mean: Score | None) -> Cell:
    return Cell(f"{percent(mean.stop_rate.value)} / {percent(mean.rate.value)}") if mean else ABSENT


def _matrix(title: str, members: list[CveBatch], kind: CveKind, labels: list[str]) -> Table:
    found = {(chart.name_of(batch), batch.allocator): batch for batch in members}
    rows = []
    for name, case in {chart.name_of(batch): batch.case for batch in members}.items():
        software = Cell(f"{case.software} {case.version}")
        bug = Cell(case.bug_class, "converted" if case.converted else "")
        rows.append([Cell(name), software, bug, *(_verdict(found.get((name, a))) for a in labels)])
    table = Table(title, ["case", "software", "bug", *labels], rows, text_columns=3)
    if means := totals(members, kind):
        count = len({program_of(batch.case) for batch in members if is_totalled(batch)})
        heading = [Cell(f"mean of {count}"), Cell("stopped / or harmless"), Cell("")]
        table.footer.append([*heading, *(_total(means.get(label)) for label in labels)])
    return table


def _message(endings: Sequence[Ending]) -> str:
    """Return what the allocator said, or else how most of the trials ended."""
    said = (e for e in endings if e.outcome is Outcome.DETECTED or ": " in e.ending)
    return next(said, endings[0]).ending


def _repeat_command(run: ReplayRun, case: CveCase) -> str:
    target = case.folder if Path(case.folder).is_absolute() else case.id
    words = ["allocbench", "cve", "replay", target]
    for allocator in run.plan.allocators[1:] or run.plan.allocators:
        words += ["-a", allocator.text]
    words += ["--trials", str(run.plan.settings.trials), "--seed", str(run.plan.seed)]
    return shlex.join(words + (["--arch", run.plan.arch] if run.emulated else []))


def _caption(case: CveCase) -> Iterator[str]:
    yield case.cause
    if case.real:
        yield f"Release: {', '.join(case.vulnerable)}. Fixed: {', '.join(case.fixed)}."
        if not case.marker:
            yield "There is no marker to watch, so a run that ends quietly counts as missed."
    if switches := [f"{name}={value}" for name, value in case.private_allocator.items()]:
        yield f"Its private allocator is switched off with {' '.join(switches)}."
    if case.converted:
        yield "FreeGuard's authors converted this bug to a heap overflow, and so does the model."
    for name in case.variants:
        rounds, spray = case.attempts(name)
        if longest := case.longest_overrun(name):
            yield (
                f"Variant {name} overflows by up to {longest:,} bytes, with each doubling of the "
                "length equally likely."
            )
        else:
            yield f"Variant {name}: attempts, {rounds}; victims for each, {spray}."
    if case.papers:
        yield f"In the papers: {'; '.join(case.papers)}."
    yield f"Sources: {'; '.join(case.sources)}."


def _case_table(analysis: ReplayAnalysis, case: CveCase) -> Table:
    run, rows = analysis.run, []
    names = {a.label: a.name for a in run.plan.allocators if not a.library}
    for batch in (batch for batch in analysis.replayed if batch.job.case == case.id):
        counts, variant = batch.counts, batch.job.spec.variant
        tally = ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome])
        verdict = "" if variant else case.verdicts.get(names.get(batch.allocator, ""), "")
        rows.append(
            [
                Cell(batch.allocator, variant),
                Cell(tally, f"{counts.late} stopped late" if counts.late else ""),
                *(share_cell(batch.stop_rate), share_cell(batch.rate)),
                *(Cell(verdict), Cell(_message(batch.sample.endings))),
            ]
        )
    kind = "generic model" if case.generic else case.kind
    title = f"{case.id}: {case.bug_class} in {case.software} {case.version} ({kind})"
    columns = ["allocator", "outcomes", "stopped", "or harmless", "paper's verdict", "ending"]
    caption, command = list(_caption(case)), _repeat_command(run, case)
    table = Table(title, columns, rows, text_columns=len(columns), caption=caption, command=command)
    return replace(table, supporting=True)


def _notes(analysis: ReplayAnalysis) -> Iterator[str]:
    run, cases = analysis.run, analysis.run.plan.cases.values()
    by_reason: dict[str, list[str]] = {}
    for case_id, reason in run.plan.settings.unavailable.items():
        by_reason.setdefault(reason, []).append(case_id)
    for reason, ids in by_reason.items():
        yield f"Unavailable: {', '.join(ids)}: {reason}."
    yield from no_credit(analysis.samples)
    yield (
        f"Each cell has {run.plan.settings.trials} trials, and intervals are Wilson's, at 95%. "
        "Real cases and models are never pooled, and totals leave out the variants."
    )
    if varied := [case.id for case in cases if case.counted_variant and not case.generic]:
        yield (
            "The exception is an overflow, which counts by its variant with many lengths and not "
            f"by its one example: {', '.join(varied)}."
        )
    by_program: dict[str, list[str]] = {}
    for case in cases:
        by_program.setdefault(program_of(case), []).append(case.id)
    for ids in by_program.values():
        if len(ids) > 1:
            yield f"One program under several names, which a total counts once: {', '.join(ids)}."
    if private := [case.id for case in cases if case.private_allocator]:
        yield f"Run with the program's private allocator switched off: {', '.join(private)}."
    if any(case.converted for case in cases):
        yield "Converted: not a heap bug in the original; FreeGuard's authors made it one."
