"""Decides which result folders are ranked together, and assembles the rankings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import pandas as pd

from allocbench.base.errors import unknown
from allocbench.measure.check.analysis import CheckAnalysis
from allocbench.measure.cost.analysis import CostAnalysis
from allocbench.measure.cve.analysis import ReplayAnalysis
from allocbench.measure.kinds import Analysis, analyse
from allocbench.measure.names import AllocatorNames
from allocbench.measure.protect.analysis import ProtectAnalysis
from allocbench.measure.trials.analysis import pool
from allocbench.model.plan import Kind
from allocbench.model.protect import Part
from allocbench.model.runs import AnyRun
from allocbench.render.report import Figure, Report
from allocbench.reports.tradeoff import chart, evidence, ranking, sweeps, tables
from allocbench.reports.tradeoff.costs import BenchmarkSet, Costs
from allocbench.reports.tradeoff.model import Candidate, RankBy, Ranking
from allocbench.reports.tradeoff.protection import Protection
from allocbench.stats import interval

_A = TypeVar("_A", ProtectAnalysis, ReplayAnalysis, CheckAnalysis)
_BESIDE_COST = (Kind.PROTECT, Kind.CVE, Kind.CHECK)
_ESTIMATES = ("time", "memory", "stop_rate", "rate")
_FIGURES = [f"{name}{end}" for name in _ESTIMATES for end in ("", "_low", "_high")]
_DEFEATED = ["defeated", "defeated_low", "defeated_high"]
_COLUMNS = ["comparison", "allocator", "origin", *_FIGURES, "best", "verdict", "reason"]
_COLUMNS += [*_DEFEATED, "ranked_by"]
_RULE = (
    "A best trade-off is an allocator that no other matches or betters in time, peak memory and "
    "share {} all at once. A lead is clear when the two intervals do not overlap. It is "
    "only perhaps best if it has no clear lead over an allocator that has one over it. "
    "Defeated is an attacker who kept trying, and was stopped or never reached a marker. "
    "Stopped is a single bug that was detected or trapped; harmless is one that left its victims "
    "intact. A cost inside the noise has a ~."
)


class Tradeoff(NamedTuple):
    frame: pd.DataFrame  # a row for each comparison and allocator; what is missing is NaN
    figure: Figure | None  # None unless some allocator has both cost and protection


def _machine(run: AnyRun) -> tuple[str, ...]:
    """Costs are compared only where all of this is the same."""
    host, container = run.provenance.host, run.provenance.container
    place = (host.name, run.plan.arch, f"image {container.short_image}" if container else "")
    system = (host.cpu, f"{host.cpus} CPUs", host.kernel, host.libc)
    return (*place, *system, f"{run.provenance.memory_method} memory")


def _nearest(analyses: Sequence[Analysis], kind: type[_A], anchor: AnyRun) -> list[_A]:
    """Return the analyses of this kind that were made on the machine most like the anchor's.

    Protection depends on the architecture, but hardly on the machine.
    """
    alike = [a for a in analyses if isinstance(a, kind) and a.run.plan.arch == anchor.plan.arch]
    native = [each for each in alike if not each.run.emulated]
    here = [each for each in native if each.run.provenance.host.name == anchor.provenance.host.name]
    return here or native or alike


def _provisos(costed: list[AnyRun], protected: list[AnyRun], anchor: AnyRun) -> Iterator[str]:
    if not costed:
        yield "No cost was measured here, so nothing is ranked. Add a folder of `allocbench run`."
    if not protected:
        yield (
            f"No protection was measured on {anchor.plan.arch}, so nothing is ranked. "
            "Add a folder of `allocbench protect`."
        )
    for run in protected:
        if costed and (run.emulated or _machine(run)[0] != _machine(anchor)[0]):
            where = "under emulation" if run.emulated else f"on {_machine(run)[0]}"
            yield f"Protection was measured {where}, and cost on {_machine(anchor)[0]}."


def _shortfalls(used: list[AnyRun], runs: Sequence[AnyRun], anchor: AnyRun) -> Iterator[str]:
    folders = {run.folder for run in used}
    for run in (run for run in runs if run.plan.arch == anchor.plan.arch):
        if run.folder in folders:
            if run.missing:
                yield f"{run.folder} is incomplete."
        elif run.plan.kind in _BESIDE_COST:
            yield f"Not counted here, as a folder from a nearer machine is: {run.folder}."
        elif run.plan.kind is Kind.RUN and run.emulated:
            yield f"Not counted here, as its cost is mostly the emulator's: {run.folder}."


def _rank(
    costed: list[CostAnalysis], analyses: Sequence[Analysis], anchor: AnyRun, rank_by: RankBy
) -> Iterator[Ranking]:
    protected = _nearest(analyses, ProtectAnalysis, anchor)
    replayed = _nearest(analyses, ReplayAnalysis, anchor)
    checked = _nearest(analyses, CheckAnalysis, anchor)
    used: list[AnyRun] = [
        each.run for some in (costed, protected, replayed, checked) for each in some
    ]
    names = AllocatorNames(used)
    costs, protection = Costs(costed, names), Protection(protected, names, rank_by)
    cves = pool((batch for each in replayed for batch in each.batches), names)
    juliet = pool((batch for each in protected for batch in each.batches[Part.JULIET]), names)
    beside = evidence.juliet_columns(juliet.batches) | evidence.cve_columns(cves.batches)
    beside |= evidence.check_columns(checked, names)
    warnings = [
        *_provisos([each.run for each in costed], [each.run for each in protected], anchor),
        *_shortfalls(used, [each.run for each in analyses], anchor),
        *names.warnings,
    ]
    of_evidence = [*juliet.warnings, *cves.warnings]
    caveats = dict.fromkeys(f"{a.name}: {a.caveat}" for a in names.allocators.values() if a.caveat)
    for benchmarks in costs.benchmark_sets() or [BenchmarkSet("none measured")]:
        candidates = [Candidate(name, a.origin, a) for name, a in names.allocators.items()]
        for candidate in candidates:
            costs.fill(candidate, benchmarks)
            protection.fill(candidate)
            candidate.evidence = {
                heading: cells[candidate.name]
                for heading, cells in beside.items()
                if candidate.name in cells
            }
        ranking.rank(candidates)
        yield Ranking(
            benchmarks.name,
            protection.rank_by,
            candidates,
            [*benchmarks.basis, *protection.basis(), *caveats],
            [*warnings, *benchmarks.warnings, *protection.warnings(), *of_evidence],
            benchmarks.metrics,
        )


def rankings(analyses: Sequence[Analysis], rank_by: RankBy) -> list[Ranking]:
    """Return one for each machine and set of benchmarks. The one with most allocators is first."""
    machines: dict[tuple[str, ...], list[CostAnalysis]] = defaultdict(list)
    for analysis in analyses:
        # An emulated run mostly measures the emulator, so its cost decides nothing.
        if isinstance(analysis, CostAnalysis) and not analysis.run.emulated:
            machines[_machine(analysis.run)].append(analysis)
    places: dict[tuple[str, ...], tuple[list[CostAnalysis], AnyRun]]
    places = {machine: (costed, costed[0].run) for machine, costed in machines.items()}
    for run in (analysis.run for analysis in analyses):
        known = {anchor.plan.arch for _, anchor in places.values()}
        if run.plan.kind in (Kind.RUN, *_BESIDE_COST) and run.plan.arch not in known:
            places[_machine(run)] = ([], run)
    varies = [len(set(part)) > 1 for part in zip(*places, strict=True)]
    found = []
    for machine, (costed, anchor) in places.items():
        where = ", ".join(
            part for part, shown in zip(machine, varies, strict=True) if part and shown
        )
        for one in _rank(costed, analyses, anchor, rank_by):
            if one.candidates:
                found.append(replace(one, name=f"{one.name} ({where})" if where else one.name))
    return sorted(found, key=lambda one: -sum(s.complete for s in one.candidates))


def _frame(found: Sequence[Ranking]) -> pd.DataFrame:
    rows = []
    for comparison in found:
        for s in comparison.candidates:
            figures = [x for name in _ESTIMATES for x in interval.columns(getattr(s, name))]
            row = [comparison.name, s.name, s.origin, *figures, s.best, str(s.verdict), s.reason]
            rows.append([*row, *interval.columns(s.defeated), str(comparison.rank_by)])
    return pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_FIGURES + _DEFEATED, float))


def tradeoff(
    runs: Sequence[AnyRun], comparison: str | None = None, *, rank_by: str = "defeated"
) -> Tradeoff:
    """Return the figures of every comparison, and a chart of the broadest or of the one named."""
    if rank_by not in list(RankBy):
        raise unknown("figure to rank by", rank_by, list(RankBy))
    found = {one.name: one for one in rankings([analyse(run) for run in runs], RankBy(rank_by))}
    if comparison is not None and comparison not in found:
        raise unknown("comparison", comparison, found)
    shown = found.get(comparison or next(iter(found), ""))
    return Tradeoff(_frame(list(found.values())), chart.figure(shown) if shown else None)


def reports(analyses: Sequence[Analysis], rank_by: RankBy = RankBy.DEFEATED) -> list[Report]:
    """Return a report for each ranking. They are alternative views of the same question."""
    found = []
    for comparison in rankings(analyses, rank_by):
        figure = chart.figure(comparison)
        rule = _RULE.format(comparison.rank_by)
        notes = [*comparison.warnings, *[rule] * bool(figure), *comparison.basis]
        if any(candidate.origin == "reimplementation" for candidate in comparison.candidates):
            notes.append(
                "A re-implementation is written from its paper, and is not its authors' code."
            )
        found.append(
            Report(
                title=comparison.name,
                frame=_frame([comparison]),
                tables=[tables.table(comparison)],
                notes=notes,
                figures=[*filter(None, [figure]), *sweeps.figures(comparison)],
                warnings=comparison.warnings,
                findings=list(tables.findings(comparison)),
                topic="Cost against protection",
                view=True,
            )
        )
    return found
