"""A run: a plan, and the samples that have been taken of it so far."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from msgspec import structs

from allocbench.model.plan import Block, CaseT, Job, Plan, SettingsT, SpecT
from allocbench.model.provenance import Provenance
from allocbench.model.samples import Sample

SampleT = TypeVar("SampleT", bound=Sample)


@dataclass(frozen=True)
class Run(Generic[CaseT, SettingsT, SpecT, SampleT]):
    folder: Path
    plan: Plan[CaseT, SettingsT, SpecT]
    provenance: Provenance
    samples: list[SampleT]
    emulated_ratios: bool = False  # the reader wants cost ratios even from an emulated run
    stored_as: Mapping[str, str] = field(default_factory=dict)  # labels in the folder, by new name

    @property
    def emulated(self) -> bool:
        return self.provenance.emulated

    @property
    def missing(self) -> int:
        """The number of jobs that have not run yet."""
        return len(self.plan.jobs) - len(self.samples)

    def finished(self) -> list[tuple[Job[SpecT], SampleT]]:
        """Return each job that has run, with its sample, in the plan's order."""
        stored = {sample.job: sample for sample in self.samples}
        return [(job, stored[job.id]) for job in self.plan.jobs.values() if job.id in stored]

    def narrowed(self, cases: Iterable[str], labels: Iterable[str]) -> Self:
        """Return the run as if only these cases and allocators had been planned, in this order.

        Means of the narrowed run cover only what is left. Labels that the run lacks are ignored.
        """
        kept_cases = {key: self.plan.cases[key] for key in cases}
        by_label = {allocator.label: allocator for allocator in self.plan.allocators}
        kept = {label: by_label[label] for label in labels if label in by_label}
        case_rank = {key: rank for rank, key in enumerate(kept_cases)}
        label_rank = {label: rank for rank, label in enumerate(kept)}
        jobs = [j for j in self.plan.jobs.values() if j.case in kept_cases and j.allocator in kept]
        jobs.sort(key=lambda job: (case_rank[job.case], label_rank[job.allocator]))
        plan = replace(
            self.plan, cases=kept_cases, allocators=list(kept.values()), blocks=[Block("", jobs)]
        )
        return replace(self, plan=plan, samples=[s for s in self.samples if s.job in plan.jobs])

    def relabelled(self, names: Mapping[str, str]) -> Self:
        """Return the run as if its allocators had been given other labels."""

        def new(label: str) -> str:
            return names.get(label, label)

        allocators = [replace(each, label=new(each.label)) for each in self.plan.allocators]
        blocks = [
            Block(block.id, [replace(job, allocator=new(job.allocator)) for job in block.jobs])
            for block in self.plan.blocks
        ]
        libraries = {new(label): each for label, each in self.provenance.libraries.items()}
        return replace(
            self,
            plan=replace(self.plan, allocators=allocators, blocks=blocks),
            provenance=structs.replace(self.provenance, libraries=libraries),
            samples=[structs.replace(s, allocator=new(s.allocator)) for s in self.samples],
            stored_as={new(label): self.stored_as.get(label, label) for label in self.plan.labels},
        )


AnyRun = Run[Any, Any, Any, Any]
