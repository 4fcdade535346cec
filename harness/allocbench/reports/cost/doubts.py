"""Reasons why a row's figures may not show what an allocator costs, though nothing failed."""

from collections.abc import Iterator
from dataclasses import dataclass

from allocbench.measure.cost.analysis import CostAnalysis
from allocbench.model.allocators import BASELINE
from allocbench.model.cost import Timing
from allocbench.render.cells import DOUBT_MARK, listed, number


@dataclass(frozen=True)
class Doubt:
    text: str  # completes a sentence that starts with the row's name
    metrics: tuple[str, ...] = ("time", "cpu", "memory")  # the tables in which the row is marked


def _about_work(analysis: CostAnalysis, key: str) -> Iterator[Doubt]:
    samples = analysis.samples_of[key]
    if seconds := analysis.slow_warm_up(key):
        later = analysis.estimates[key, BASELINE, "time"].value or 0
        yield Doubt(
            f"took {number(seconds)} s in the warm-up, but {number(later)} s afterwards. If it "
            "keeps its results, as make does, the samples skipped the work."
        )
    for folder in sorted({sample.full_disk for sample in samples} - {""}):
        yield Doubt(
            f"ended with the disk of {folder} full, so it may not have written all its output. "
            "Make room, or move the scratch folders with TMPDIR."
        )
    crashes = {
        str(death)
        for sample in samples
        if sample.allocator == BASELINE and sample.ok
        for death in sample.deaths
        if death.code < 0
    }
    if crashes:
        yield Doubt(
            f"may not have done all its work: under {BASELINE} too, {listed(sorted(crashes))}."
        )


def _about_allocator(analysis: CostAnalysis, key: str) -> Iterator[Doubt]:
    if (count := analysis.few_allocations(key)) is not None:
        yield Doubt(
            f"hardly calls malloc ({count:,} allocations), so its ratios say little about the cost "
            "of allocating. It may have a pool or an allocator of its own."
        )
    if found := sorted({text for sample in analysis.samples_of[key] for text in sample.bypasses}):
        yield Doubt(f"may partly bypass the allocator: {'; '.join(found)}.")


def _about_figures(analysis: CostAnalysis, key: str) -> Iterator[Doubt]:
    if (share := analysis.waiting_share(key)) is not None:
        yield Doubt(
            f"spends {share:.0%} of its time waiting, perhaps only for a free CPU. That hides an "
            "allocator's cost, so compare its CPU time.",
            ("time",),
        )
    if analysis.timing(key) is Timing.TURNS and (obstacle := analysis.obstacle(key)):
        yield Doubt(
            f"took turns as asked, although it {obstacle}. Check it with --timing serial.",
            ("time", "cpu"),
        )
    if mib := analysis.unseen_memory(key):
        yield Doubt(
            f"may use up to {number(mib)} MiB more than is shown, in shared memory that was not "
            "seen in use. Only root can read the true size of that memory.",
            ("memory",),
        )


def of_case(analysis: CostAnalysis, key: str) -> list[Doubt]:
    sources = (_about_work, _about_allocator, _about_figures)
    return [doubt for source in sources for doubt in source(analysis, key)]


def mark(analysis: CostAnalysis, key: str, metric: str) -> str:
    return DOUBT_MARK if any(metric in doubt.metrics for doubt in of_case(analysis, key)) else ""
