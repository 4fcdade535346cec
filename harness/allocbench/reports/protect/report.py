"""The report of a `protect` run."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from allocbench.measure.names import candidates
from allocbench.measure.protect.analysis import ProbeBatch, ProgramsPassed, ProtectAnalysis, Side
from allocbench.model.protect import Part
from allocbench.render.cells import counted
from allocbench.render.report import Cell, Figure, Report, Table
from allocbench.reports.common import BATCH_COLUMNS, batch_columns, no_credit
from allocbench.reports.protect import games, juliet, layout
from allocbench.reports.protect.matrix import LEVELS, Matrix
from allocbench.stats import interval

_COLUMNS = ["probe", "size", "allocator", *BATCH_COLUMNS, "bug_class", "part", "status", "own_rule"]
_COLUMNS += ["defeated", "defeated_low", "defeated_high", "budget", "guard_method"]


def report(analysis: ProtectAnalysis) -> Report:
    parts, rounds = analysis.batches, analysis.run.plan.settings.rounds
    labels = [allocator.label for allocator in candidates(analysis.run)]
    report = Report(
        title="What it stops",
        frame=_frame(analysis),
        tables=[],
        notes=list(_notes(analysis)),
        figures=figures(analysis, labels),
        headline_last=True,
    )
    if analysis.layouts:
        report.tables.append(layout.table(analysis, labels))
        report.data["layout"] = lambda: layout.frame(analysis)
    if played := parts[Part.GAME]:
        report.tables.append(games.table(played, labels, rounds))
        report.data["curves"] = lambda: games.curves_frame(played + parts[Part.MODEL], rounds)
    if parts[Part.MODEL]:
        report.tables.append(games.model_table(parts[Part.MODEL], rounds))
    if parts[Part.SECURITY_PROGRAMS]:
        report.tables.append(_security_programs(parts[Part.SECURITY_PROGRAMS], labels))
    if parts[Part.JULIET]:
        report.tables.append(juliet.table(parts[Part.JULIET], labels))
    if parts[Part.PROBES]:
        report.tables += Matrix(parts[Part.PROBES], labels).tables()
    if parts[Part.PERSISTENT]:
        attackers = Matrix(parts[Part.PERSISTENT], labels, Part.PERSISTENT)
        report.tables += [*attackers.tables(), attackers.headline(parts[Part.PROBES])]
    return report


def figures(
    analysis: ProtectAnalysis, labels: list[str], width: float | None = None
) -> list[Figure]:
    found, rounds = [], analysis.run.plan.settings.rounds
    for part in (Part.PERSISTENT, Part.PROBES):
        if batches := analysis.batches[part]:
            matrix = Matrix(batches, labels, part)
            found += [replace(matrix.figure(by, width), detail=by == "probe") for by in LEVELS]
    if played := analysis.batches[Part.GAME]:
        found += [games.figure(played, rounds, side, width) for side in Side]
    if modelled := analysis.batches[Part.MODEL]:
        found.append(games.model_figure(modelled, rounds, width))
    return found


def _frame(analysis: ProtectAnalysis) -> pd.DataFrame:
    rows = [
        (
            *(games.name_of(b), b.job.spec.size, b.allocator, *batch_columns(b)),
            *(b.case.group, part, b.sample.status, b.counts.own_rule),
            *interval.columns(b.rate if part is Part.PERSISTENT else None),
            *(b.job.spec.budget, b.sample.guard_method),
        )
        for part in (Part.PROBES, Part.PERSISTENT, Part.GAME, Part.SECURITY_PROGRAMS, Part.JULIET)
        for b in analysis.batches[part]
    ]
    frame = pd.DataFrame(rows, columns=_COLUMNS, dtype=object)
    return frame if analysis.batches[Part.SECURITY_PROGRAMS] else frame.drop(columns="own_rule")


def _security_programs(batches: list[ProbeBatch], labels: list[str]) -> Table:
    rows = []
    for label in labels:
        passed = ProgramsPassed.of([batch for batch in batches if batch.allocator == label])
        texts = [label, str(passed.programs), f"{passed.by_own_rule:.1f}"]
        texts.append(str(passed.always_by_own_rule))
        texts += [f"{count:.1f}" for count in (passed.by_our_rule, passed.crashed, passed.invalid)]
        rows.append(list(map(Cell, texts)))
    columns = ["allocator", "programs", "its own rule", "in every trial", "our rule"]
    title = "mimalloc-bench's security programs passed"
    return Table(title, [*columns, "crashed", "invalid"], rows)


def _attacker_notes(analysis: ProtectAnalysis) -> Iterator[str]:
    if attackers := analysis.batches[Part.PERSISTENT]:
        spec = attackers[0].job.spec
        yield (
            "Defeated is an attacker who kept trying, and was stopped or had reached no marker "
            f"after {spec.budget:,} allocations (--attack-budget). Each attacker and size had "
            f"{counted(spec.trials, 'trial')}."
        )
        capped = (b for b in attackers if any("at the cap" in e.ending for e in b.sample.endings))
        if labels := dict.fromkeys(batch.allocator for batch in capped):
            yield (
                f"Some attackers' trials of {', '.join(labels)} were killed at a cap, and count as "
                "not defeated. Raise --timeout or --trial-memory to let them finish."
            )
    elif analysis.batches[Part.PROBES]:
        yield (
            "This folder lacks the figure defeated, as it has no results of persistent attackers. "
            "`allocbench protect -b persistent` measures it."
        )


def _notes(analysis: ProtectAnalysis) -> Iterator[str]:
    run = analysis.run
    yield from no_credit(analysis.samples)
    yield from _attacker_notes(analysis)
    if probes := analysis.batches[Part.PROBES]:
        yield (
            "Stopped is detected by the allocator or trapped by the bad access. Harmless is a run "
            "that went on with its victims intact, which padding or luck can bring about."
        )
        yield (
            f"Each probe and size had {probes[0].counts.trials} trials, and means weigh them "
            f"equally. For counts and intervals: allocbench report {run.folder} --details"
        )
    yield from juliet.notes(analysis)
    if analysis.batches[Part.MODEL]:
        yield (
            "The published formulas redraw the canary's place in every round and check it once a "
            "round. The design does neither, so expect the measurement to follow the simulation."
        )
    if foreign := [a.label for a in run.plan.allocators if a.library]:
        yield (
            f"Seeded by themselves: {', '.join(foreign)}. If one seeds from the clock, its trials "
            "are not independent and its intervals are too narrow."
        )
