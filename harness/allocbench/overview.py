"""Cost against protection, over any mix of result folders."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from allocbench.base.errors import unknown
from allocbench.kinds.run.summary import Summary
from allocbench.render.report import Figure, Report
from allocbench.store import Run
from allocbench.tradeoffs import chart, evidence, ranking, tables
from allocbench.tradeoffs.costs import Costs, Workload
from allocbench.tradeoffs.entrants import Entrants
from allocbench.tradeoffs.model import Comparison, Standing
from allocbench.tradeoffs.protection import Protection

_BESIDE_COST = ("protect", "cve", "check")
_SPANS = ("time", "memory", "stop_rate", "rate")
_FIGURES = [f"{name}{end}" for name in _SPANS for end in ("", "_low", "_high")]
_COLUMNS = ["comparison", "allocator", "origin", *_FIGURES, "best", "verdict", "reason"]
_RULE = (
    "A best trade-off is an allocator that no other matches or betters in time, peak memory and "
    "share stopped all at once. A lead is clear when the two intervals do not overlap. It is "
    "only perhaps best if it has no clear lead over an allocator that has one over it. "
    "Stopped is detected or trapped; harmless is a run that went on with its victims intact. "
    "A cost inside the noise has a ~."
)


class Tradeoff(NamedTuple):
    frame: pd.DataFrame  # a row for each comparison and allocator; what is missing is NaN
    figure: Figure | None  # None unless some allocator has both cost and protection


def _machine(run: Run) -> tuple[str, ...]:
    """Costs are compared only where all of this is the same."""
    host, method = run.provenance["host"], run.provenance["memory_method"]
    image = (run.provenance.get("container") or {}).get("image", "").removeprefix("sha256:")
    place = (host["name"], run.plan.arch, image and f"image {image[:12]}", host["cpu"])
    return (*place, f"{host['cpus']} CPUs", host["kernel"], host["libc"], f"{method} memory")


def _nearest(runs: Sequence[Run], kind: str, anchor: Run) -> list[Run]:
    """Protection depends on the architecture, but hardly on the machine."""
    alike = [run for run in runs if (run.plan.kind, run.plan.arch) == (kind, anchor.plan.arch)]
    native = [run for run in alike if not run.emulated]
    return [run for run in native if _machine(run)[0] == _machine(anchor)[0]] or native or alike


def _provisos(costed: list[Run], protected: list[Run], anchor: Run) -> Iterator[str]:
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


def _shortfalls(used: list[Run], runs: Sequence[Run], anchor: Run) -> Iterator[str]:
    folders = {run.folder for run in used}
    for run in (run for run in runs if run.plan.arch == anchor.plan.arch):
        if run.folder in folders:
            if len(run.samples) < len(run.plan.jobs):
                yield f"{run.folder} is incomplete."
        elif run.plan.kind in _BESIDE_COST:
            yield f"Not counted here, as a folder from a nearer machine is: {run.folder}."
        elif run.plan.kind == "run" and run.emulated:
            yield f"Not counted here, as its cost is mostly the emulator's: {run.folder}."


def _compare(summaries: list[Summary], runs: Sequence[Run], anchor: Run) -> Iterator[Comparison]:
    costed = [summary.run for summary in summaries]
    protected, replayed, checked = (_nearest(runs, k, anchor) for k in _BESIDE_COST)
    used = [*costed, *protected, *replayed, *checked]
    entrants = Entrants(used)
    costs, protection = Costs(summaries, entrants), Protection(protected, entrants)
    beside = evidence.cve_columns(replayed, entrants) | evidence.check_columns(checked, entrants)
    for workload in costs.workloads() or [Workload("none measured")]:
        standings = [Standing(name, origin) for name, origin in entrants.origins.items()]
        for standing in standings:
            costs.fill(standing, workload)
            protection.fill(standing)
            standing.evidence = {
                heading: cells[standing.name]
                for heading, cells in beside.items()
                if standing.name in cells
            }
        ranking.rank(standings)
        warnings = [*_provisos(costed, protected, anchor), *_shortfalls(used, runs, anchor)]
        warnings += entrants.warnings + workload.warnings + protection.warnings()
        basis = workload.basis + protection.basis() + entrants.caveats
        yield Comparison(workload.name, standings, basis, warnings)


def comparisons(runs: Sequence[Run], summaries: Sequence[Summary] = ()) -> list[Comparison]:
    """One for each machine and set of benchmarks, starting with that of the most allocators.

    `summaries` are any that the caller has already made of these runs.
    """
    ready = {summary.run.folder: summary for summary in summaries}
    machines: dict[tuple[str, ...], list[Summary]] = defaultdict(list)
    for run in runs:
        if run.plan.kind == "run" and not run.emulated:  # an emulator's cost decides nothing
            machines[_machine(run)].append(ready.get(run.folder) or Summary(run))
    places = {machine: (costed, costed[0].run) for machine, costed in machines.items()}
    for run in runs:
        known = {anchor.plan.arch for _, anchor in places.values()}
        if run.plan.kind in ("run", *_BESIDE_COST) and run.plan.arch not in known:
            places[_machine(run)] = ([], run)
    varies = [len(set(part)) > 1 for part in zip(*places, strict=True)]
    found = []
    for machine, (costed, anchor) in places.items():
        where = ", ".join(
            part for part, shown in zip(machine, varies, strict=True) if part and shown
        )
        for one in _compare(costed, runs, anchor):
            if one.standings:
                found.append(replace(one, name=f"{one.name} ({where})" if where else one.name))
    return sorted(found, key=lambda one: -sum(s.complete for s in one.standings))


def _frame(found: Sequence[Comparison]) -> pd.DataFrame:
    rows = []
    for comparison in found:
        for s in comparison.standings:
            figures: list[Any] = []
            for span in (getattr(s, name) for name in _SPANS):
                figures += [span.value, span.low, span.high] if span else [None] * 3
            rows.append([comparison.name, s.name, s.origin, *figures, s.best, s.verdict, s.reason])
    return pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_FIGURES, float))


def tradeoff(runs: Sequence[Run], comparison: str | None = None) -> Tradeoff:
    """Every comparison's figures, and a picture of the broadest or of the one named."""
    found = {one.name: one for one in comparisons(runs)}
    if comparison is not None and comparison not in found:
        raise unknown("comparison", comparison, found)
    shown = found.get(comparison or next(iter(found), ""))
    return Tradeoff(_frame(list(found.values())), chart.figure(shown) if shown else None)


def reports(runs: Sequence[Run], summaries: Sequence[Summary] = ()) -> list[Report]:
    """One for each comparison. They are alternative views of the same question."""
    found = []
    for comparison in comparisons(runs, summaries):
        figure = chart.figure(comparison)
        notes = [*comparison.warnings, *[_RULE] * bool(figure), *comparison.basis]
        if any(standing.origin == "reimplementation" for standing in comparison.standings):
            notes.append(
                "A re-implementation is written from its paper, and is not its authors' code."
            )
        found.append(
            Report(
                title=comparison.name,
                frame=_frame([comparison]),
                tables=[tables.table(comparison)],
                notes=notes,
                figures=[figure] if figure else [],
                warnings=comparison.warnings,
                findings=list(tables.findings(comparison)),
                topic="Cost against protection",
                view=True,
            )
        )
    return found
