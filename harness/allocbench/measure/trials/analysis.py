"""Rates from batches of trials, within one run or pooled over several."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic

from msgspec import structs

from allocbench.measure.names import AllocatorNames
from allocbench.model.allocators import BASELINE
from allocbench.model.plan import CaseT, Job, SpecT
from allocbench.model.protect import ProbeSpec
from allocbench.model.runs import Run
from allocbench.model.samples import Sample
from allocbench.model.trials import STOPPED, SURVIVED, BatchSample, Counts, Outcome, TrialRules
from allocbench.stats import rates
from allocbench.stats.interval import CONFIDENCE, Interval

_NO_CREDIT = Interval(0, 0, 0)


@dataclass(frozen=True)
class Batch(Generic[CaseT, SpecT]):
    """The trials of one case at one setting under one allocator."""

    run: Run[CaseT, Any, SpecT, Any]
    job: Job[SpecT]
    sample: BatchSample
    allocator: str  # its label, or its name among several runs
    # Above 1 if pooled trials share their seeds. They then count as fewer independent trials.
    repeats: float = 1

    @property
    def case(self) -> CaseT:
        return self.run.plan.cases[self.job.case]

    @property
    def counts(self) -> Counts:
        return self.sample.metrics

    def share_of_valid(self, trials: int, confidence: float = CONFIDENCE) -> Interval | None:
        """Return so many trials as a share of the valid ones, or None if none was valid."""
        valid = self.counts.valid / self.repeats
        return rates.wilson(trials / self.repeats, valid, confidence) if valid else None

    def share(self, outcomes: Iterable[Outcome], confidence: float = CONFIDENCE) -> Interval | None:
        return self.share_of_valid(sum(self.counts[outcome] for outcome in outcomes), confidence)

    @property
    def stop_rate(self) -> Interval | None:
        return self.share(STOPPED)

    @property
    def rate(self) -> Interval | None:
        return self.share(SURVIVED)


AnyBatch = Batch[Any, Any]


@dataclass(frozen=True)
class Score:
    """The weighted mean of several batches. A batch with no valid trial counts as no protection."""

    weighted: Sequence[tuple[float, AnyBatch]]

    def share(self, outcomes: Sequence[Outcome], confidence: float = CONFIDENCE) -> Interval:
        shares = [
            (weight, b.share(outcomes, confidence) or _NO_CREDIT) for weight, b in self.weighted
        ]
        return rates.weighted_mean(shares)

    @cached_property
    def stop_rate(self) -> Interval:
        return self.share(STOPPED)

    @cached_property
    def rate(self) -> Interval:
        return self.share(SURVIVED)

    @property
    def batches(self) -> int:
        return len(self.weighted)

    @property
    def invalid(self) -> int:
        """The number of batches that had no valid trial."""
        return sum(not batch.counts.valid for _, batch in self.weighted)


@dataclass(frozen=True)
class Pool(Generic[CaseT, SpecT]):
    """The batches of several runs, with one batch for each case, setting and allocator."""

    batches: list[Batch[CaseT, SpecT]]
    merged: bool  # whether any batch joins the trials of several runs
    warnings: list[str]


def pool(batches: Iterable[Batch[CaseT, SpecT]], names: AllocatorNames) -> Pool[CaseT, SpecT]:
    """Join the batches that measured the same thing. The order of the runs changes no figure.

    Where one allocator ran one case under different conditions, the conditions with the most
    trials count, and a warning names the folders that were set aside.
    """
    groups: dict[Hashable, dict[str, list[Batch[CaseT, SpecT]]]] = defaultdict(dict)
    for batch in batches:
        name = names.of(batch.run).get(batch.allocator, batch.allocator)
        alike = groups[batch.job.case, setting_of(batch), name].setdefault(_conditions(batch), [])
        alike.append(replace(batch, allocator=name))
    pooled, merged = [], False
    set_aside: dict[Path, set[str]] = defaultdict(set)
    for by_conditions in groups.values():
        *others, (_, chosen) = sorted(
            by_conditions.items(),
            key=lambda item: (sum(batch.counts.trials for batch in item[1]), item[0]),
        )
        for batch in (batch for _, alike in others for batch in alike if batch.counts.trials):
            set_aside[batch.run.folder].add(batch.allocator)
        pooled.append(_joined(chosen))
        merged |= len(chosen) > 1 and chosen[0].allocator != BASELINE
    warnings = [
        f"Some trials of {', '.join(sorted(own))} in {folder} are not counted. Another folder has "
        "at least as many of the same case, run with other programs, trial options, kernel or "
        "guard method."
        for folder, own in sorted(set_aside.items())
    ]
    return Pool(pooled, merged, warnings)


def guard_methods(samples: Iterable[tuple[str, Sample]]) -> dict[str, str]:
    """Given samples with their allocators' names, return the guard method of each that says.

    An allocator whose samples used both methods gets "markers and mprotect".
    """
    found: dict[str, set[str]] = defaultdict(set)
    for name, sample in samples:
        if isinstance(sample, BatchSample) and sample.guard_method:
            found[name].add(sample.guard_method)
    return {name: " and ".join(sorted(methods)) for name, methods in found.items()}


def setting_of(batch: AnyBatch) -> Hashable:
    """Return a job's spec without its number of trials."""
    spec = batch.job.spec
    return (spec.part, spec.size, spec.spray, spec.budget) if isinstance(spec, ProbeSpec) else spec


def _conditions(batch: AnyBatch) -> str:
    """Describe everything besides the allocator's settings that can change a trial's outcome."""
    plan, provenance = batch.run.plan, batch.run.provenance
    rules = [getattr(plan.settings, name) for name in TrialRules.__struct_fields__]
    programs = [provenance.programs.get(name) for name in ("probe", batch.job.case)]
    machine = [plan.arch, provenance.emulator, provenance.host.kernel, provenance.host.page_size]
    allocator = [provenance.build_of(batch.job.allocator), batch.sample.guard_method]
    return repr([rules, programs, machine, allocator, batch.case])


def _joined(batches: list[Batch[CaseT, SpecT]]) -> Batch[CaseT, SpecT]:
    # If an allocator lost its credit for a batch in any run, the loss stands.
    if void := [batch for batch in batches if batch.sample.status.failed]:
        return min(void, key=lambda batch: batch.sample.detail)
    # A job's seeds follow from its id and the plan's seed. With the same counts too, it is a copy.
    draws: dict[tuple[int, str], dict[Counts, BatchSample]] = defaultdict(dict)
    for batch in batches:
        draws[batch.run.plan.seed, batch.job.id][batch.counts] = batch.sample
    samples = [sample for draw in draws.values() for sample in draw.values()]
    if len(samples) == 1:
        return batches[0]
    outcomes = {outcome: sum(sample.metrics[outcome] for sample in samples) for outcome in Outcome}
    sample = structs.replace(
        samples[0],
        metrics=Counts.of(outcomes, late=sum(sample.metrics.late for sample in samples)),
        stops=[pair for sample in samples for pair in sample.stops or ()],
        wins=[pair for sample in samples for pair in sample.wins or ()],
    )
    independent = sum(max(counts.trials for counts in draw) for draw in draws.values())
    return replace(batches[0], sample=sample, repeats=sample.metrics.trials / max(independent, 1))
