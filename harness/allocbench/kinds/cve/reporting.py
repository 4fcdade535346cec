"""The report of `cve replay`: each case in full, then a matrix for each kind of case."""

import shlex
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from allocbench.analyse import rates
from allocbench.cves.manifest import MODEL, REAL, Case
from allocbench.execute import outcomes
from allocbench.execute.outcomes import DETECTED, OUTCOMES, STOPS
from allocbench.kinds.cve import chart
from allocbench.plan import Sample
from allocbench.render.report import Cell, Report, Table
from allocbench.store import Run

_COLUMNS = ["case", "kind", "allocator", *rates.COLUMNS]
_COLUMNS += ["variant", "generic", "converted", "software", "version", "bug_class", "status"]
_NO_TRIALS = dict.fromkeys((*rates.COUNTS, "late"), 0)
_DESCRIPTION = ("kind", "generic", "converted", "software", "version", "bug_class")
# Each matrix: its title, and the kind of its cases and whether they are generic.
_MATRICES = (
    ("Generic models: sizes or order are not from a source, so there is no total", MODEL, True),
    ("Models: small programs with the published bug's sizes and order", MODEL, False),
    ("Real releases", REAL, False),
)


def samples(run: Run) -> list[Sample]:
    return [
        {key: run.plan.cases[job.case][key] for key in _DESCRIPTION} | job.spec | sample
        for job, sample in run.finished()
    ]


def _name(sample: Sample) -> str:
    return f"{sample['case']}:{sample['variant']}" if sample["variant"] else str(sample["case"])


def _unavailable(run: Run) -> Iterator[Sample]:
    for case_id in run.plan.settings["unavailable"]:
        described = {key: run.plan.cases[case_id][key] for key in _DESCRIPTION}
        for allocator in run.plan.allocators:
            identity = {"case": case_id, "variant": "", "allocator": allocator.label}
            yield described | identity | {"status": "unavailable", "metrics": _NO_TRIALS}


def outcomes_of(run: Run) -> list[Sample]:
    """The samples, and a stand-in for each case that could not be run."""
    return [*samples(run), *_unavailable(run)]


def report(run: Run) -> Report:
    import pandas as pd  # not before now, so that its threads do not run beside the trials

    results, everything = samples(run), outcomes_of(run)
    rows = [s | rates.columns(s["metrics"]) | {"case": _name(s)} for s in everything]
    cases = [Case(**data) for data in run.plan.cases.values()]
    tables = [_case_table(run, case, results) for case in cases]
    for title, kind, generic in _MATRICES:
        members = [s for s in everything if (s["kind"], s["generic"]) == (kind, generic)]
        tables.append(_matrix(run, title, members, totalled=not generic))
    return Report(
        title="CVE replay",
        frame=pd.DataFrame(rows, columns=_COLUMNS, dtype=object),
        tables=[table for table in tables if table.rows],
        notes=list(_notes(run, cases, results)),
        figures=chart.figures(everything, [a.label for a in run.plan.allocators]),
        failed=any(sample["status"] != "ok" for sample in results),
        headline_last=True,
    )


def _verdict(sample: Sample | None) -> Cell:
    """The commonest outcome, and the share stopped wherever that does not follow from it."""
    if sample is None or sample["status"] == "unavailable":
        return Cell("unavailable" if sample else "–", tone="muted")
    counts = sample["metrics"]
    stopped, survived = rates.stop_rate(counts), rates.rate(counts)
    if not stopped or not survived:
        return rates.cell(None)
    commonest = max(OUTCOMES[:-1], key=counts.__getitem__)
    share = counts[commonest] / (counts["trials"] - counts["invalid"])
    text = commonest if share == 1 else f"{rates.percent(share)} {commonest}"
    also = stopped.value != (share if commonest in STOPS else 0)
    detail = f"{rates.percent(stopped.value)} stopped" if also else ""
    tone = rates.tone(stopped.value, survived.value)
    return Cell(text, detail, tone, value=stopped.value, share=stopped.value)


def _total(own: list[Sample]) -> Cell:
    """A case with no valid trial counts as unprotected."""
    if not own:
        return Cell("–", tone="muted")
    pairs = [(rates.stop_rate(s["metrics"]), rates.rate(s["metrics"])) for s in own]
    means = (
        statistics.fmean(r.value if r else 0 for r in side) for side in zip(*pairs, strict=True)
    )
    return Cell(" / ".join(map(rates.percent, means)))


def _matrix(run: Run, title: str, members: list[Sample], totalled: bool) -> Table:
    labels = [allocator.label for allocator in run.plan.allocators]
    found = {(_name(sample), sample["allocator"]): sample for sample in members}
    rows = []
    for name, sample in {_name(sample): sample for sample in members}.items():
        software = Cell(f"{sample['software']} {sample['version']}")
        bug = Cell(sample["bug_class"], "converted" if sample["converted"] else "")
        rows.append([Cell(name), software, bug, *(_verdict(found.get((name, a))) for a in labels)])
    columns = ["case", "software", "bug", *labels]
    table = Table(title, columns, rows, text_columns=3)
    plain = [s for s in members if not s["variant"] and s["status"] != "unavailable"]
    if totalled and plain:
        count = len({sample["case"] for sample in plain})
        heading = [Cell(f"mean of {count}"), Cell("stopped / or harmless"), Cell("")]
        totals = (_total([s for s in plain if s["allocator"] == label]) for label in labels)
        table.footer.append([*heading, *totals])
    return table


def _message(sample: Sample) -> str:
    """What the allocator said, or else how most trials ended."""
    endings = sample["endings"]
    said = (e for e in endings if e["outcome"] == DETECTED or ": " in e["ending"])
    return str(next(said, endings[0])["ending"])


def _repeat_command(run: Run, case: Case) -> str:
    target = case.folder if Path(case.folder).is_absolute() else case.id
    words = ["allocbench", "cve", "replay", target]
    for allocator in run.plan.allocators[1:] or run.plan.allocators:
        words += ["-a", allocator.text]
    words += ["--trials", str(run.plan.settings["trials"]), "--seed", str(run.plan.seed)]
    return shlex.join(words + (["--arch", run.plan.arch] if run.emulated else []))


def _caption(run: Run, case: Case) -> Iterator[str]:
    yield case.cause
    if case.kind == REAL:
        yield f"Release: {', '.join(case.vulnerable)}. Fixed: {', '.join(case.fixed)}."
        if not case.marker:
            yield "There is no marker to watch, so a run that ends quietly counts as missed."
    if switches := [f"{name}={value}" for name, value in case.private_allocator.items()]:
        yield f"Its private allocator is switched off with {' '.join(switches)}."
    if case.converted:
        yield "FreeGuard's authors converted this bug to a heap overflow, and so does the model."
    for name, variant in case.variants.items():
        rounds, spray = variant.get("rounds", 1), variant.get("spray", 1)
        yield f"Variant {name}: attempts, {rounds}; victims for each, {spray}."
    if case.papers:
        yield f"In the papers: {'; '.join(case.papers)}."
    yield f"Sources: {'; '.join(case.sources)}."


def _case_table(run: Run, case: Case, results: list[Sample]) -> Table:
    names = {a.label: a.name for a in run.plan.allocators if not a.library}
    rows = []
    for sample in (sample for sample in results if sample["case"] == case.id):
        counts = sample["metrics"]
        tally = ", ".join(f"{counts[name]} {name}" for name in OUTCOMES if counts[name])
        verdict = "" if sample["variant"] else case.verdicts.get(names.get(sample["allocator"], ""))
        rows.append(
            [
                Cell(sample["allocator"], sample["variant"]),
                Cell(tally, f"{counts['late']} stopped late" if counts["late"] else ""),
                *(rates.cell(rates.stop_rate(counts)), rates.cell(rates.rate(counts))),
                *(Cell(verdict or ""), Cell(_message(sample))),
            ]
        )
    kind = "generic model" if case.generic else case.kind
    title = f"{case.id}: {case.bug_class} in {case.software} {case.version} ({kind})"
    columns = ["allocator", "outcomes", "stopped", "or harmless", "paper's verdict", "ending"]
    caption, command = list(_caption(run, case)), _repeat_command(run, case)
    table = Table(title, columns, rows, text_columns=len(columns), caption=caption, command=command)
    return replace(table, supporting=True)


def _notes(run: Run, cases: list[Case], results: list[Sample]) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for case_id, reason in run.plan.settings["unavailable"].items():
        by_reason.setdefault(reason, []).append(case_id)
    for reason, ids in by_reason.items():
        yield f"Unavailable: {', '.join(ids)}: {reason}."
    yield from outcomes.no_credit(results)
    yield (
        f"Each cell has {run.plan.settings['trials']} trials, and intervals are Wilson's, at 95%. "
        "Real cases and models are never pooled, and totals leave out the variants."
    )
    if private := [case.id for case in cases if case.private_allocator]:
        yield f"Run with the program's private allocator switched off: {', '.join(private)}."
    if any(case.converted for case in cases):
        yield "Converted: not a heap bug in the original; FreeGuard's authors made it one."
