"""A plan: everything that a measuring command will do, as plain data.

It names allocators and programs rather than pointing into the cache, so any machine with
allocbench can build what it needs and perform any block of it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

from allocbench.model.allocators import Allocator

CaseT = TypeVar("CaseT")
SettingsT = TypeVar("SettingsT")
SpecT = TypeVar("SpecT")


class Kind(StrEnum):
    """The measurement that a plan belongs to. It decides the types of its cases and samples."""

    RUN = "run"
    PROFILE = "profile"
    PROTECT = "protect"
    CVE = "cve"
    VERIFY = "verify"
    CHECK = "check"


@dataclass(frozen=True)
class Program:
    """How to build one C or C++ program."""

    sources: list[str]  # portable paths
    flags: list[str] = field(default_factory=list)  # placed last, so they may override and link
    llvm_pass: str = ""  # the portable folder of an LLVM pass for clang to run


@dataclass(frozen=True)
class Job(Generic[SpecT]):
    """The unit of work and of resumption: one job gives exactly one sample."""

    id: str  # unique in the plan, and the same whatever the seed
    allocator: str  # a label
    case: str  # a key of Plan.cases
    spec: SpecT  # what tells it from the other jobs of its case and allocator

    @property
    def identity(self) -> tuple[str, str, str]:
        """The first three fields of this job's sample."""
        return self.id, self.allocator, self.case


@dataclass(frozen=True)
class Block(Generic[SpecT]):
    """Jobs that are compared with each other, and so run on one machine, in this order."""

    id: str
    jobs: list[Job[SpecT]]


@dataclass(frozen=True)
class Plan(Generic[CaseT, SettingsT, SpecT]):
    kind: Kind
    arch: str
    seed: int
    allocators: list[Allocator]
    cases: dict[str, CaseT]
    blocks: list[Block[SpecT]]
    settings: SettingsT
    programs: dict[str, Program] = field(default_factory=dict)  # to build, by name
    files: list[str] = field(default_factory=list)  # portable paths; must not change mid-run
    notes: list[str] = field(default_factory=list)  # shown before the run and in its reports
    parallel: bool = False  # whether jobs may run at the same time
    # Absolute paths of this machine's files and folders that the jobs read. A container has them
    # read-only at the same paths. Allocators, `programs` and `files` need not be listed again.
    needs: list[str] = field(default_factory=list)
    capabilities: list[str] = field(default_factory=list)  # that a container must grant: PERFMON
    page_size: int | None = None  # for the emulator to present, in bytes
    # After each of these blocks, the run may stop because it has measured enough.
    checkpoints: list[str] = field(default_factory=list)

    @cached_property
    def jobs(self) -> dict[str, Job[SpecT]]:
        return {job.id: job for block in self.blocks for job in block.jobs}

    @property
    def labels(self) -> list[str]:
        return [allocator.label for allocator in self.allocators]

    def remaining(self, finished: set[str]) -> list[Block[SpecT]]:
        blocks = (Block(b.id, [j for j in b.jobs if j.id not in finished]) for b in self.blocks)
        return [block for block in blocks if block.jobs]

    def stages(self) -> Iterator[Self]:
        """Yield the parts of the plan that lie between its checkpoints."""
        ends, start = set(self.checkpoints), 0
        for end, block in enumerate(self.blocks, 1):
            if block.id in ends or end == len(self.blocks):
                yield replace(self, blocks=self.blocks[start:end])
                start = end

    def up_to(self, last: str) -> Self:
        """Return the plan without the blocks after this one."""
        end = [block.id for block in self.blocks].index(last) + 1
        return replace(self, blocks=self.blocks[:end])

    def same_work(self, other: AnyPlan) -> bool:
        """Whether the two differ in nothing but their seed and order."""
        fields = ("kind", "arch", "allocators", "cases", "programs", "settings", "page_size")
        same_fields = all(getattr(self, name) == getattr(other, name) for name in fields)
        # The settings decide the blocks of a plan with checkpoints, and it may have been cut short.
        return same_fields and (bool(self.checkpoints) or self.jobs.keys() == other.jobs.keys())


AnyPlan = Plan[Any, Any, Any]
