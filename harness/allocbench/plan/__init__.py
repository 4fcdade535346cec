"""A plan: everything that a measuring command will do, as plain JSON-serialisable data.

It names allocators and programs rather than pointing into the cache, so any machine with
allocbench can build what it needs and perform any block of it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from allocbench.allocators.specs import Allocator
from allocbench.build.programs import Program

# What performing a job gives: JSON-serialisable, and described in docs/result-format.md.
Sample = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """The unit of work and of resumption: one job gives exactly one sample."""

    id: str  # unique in the plan, and the same whatever the seed
    allocator: str  # a label
    case: str  # a key of Plan.cases
    spec: dict[str, Any] = field(default_factory=dict)  # the kind's own


@dataclass(frozen=True)
class Block:
    """Jobs that are compared with each other, and so run on one machine, in this order."""

    id: str
    jobs: list[Job]


@dataclass(frozen=True)
class Plan:
    kind: str
    arch: str
    seed: int
    allocators: list[Allocator]
    cases: dict[str, Any]  # the kind's description of each thing measured
    blocks: list[Block]
    programs: dict[str, Program] = field(default_factory=dict)  # to build, by name
    files: list[str] = field(default_factory=list)  # portable paths; must not change mid-run
    settings: dict[str, Any] = field(default_factory=dict)  # the kind's own
    notes: list[str] = field(default_factory=list)  # shown before the run and in its reports
    parallel: bool = False  # whether jobs may run at the same time
    # Absolute paths of this machine's files and folders that the jobs read. A container has them
    # read-only at the same paths. Allocators, `programs` and `files` need not be listed again.
    needs: list[str] = field(default_factory=list)
    capabilities: list[str] = field(default_factory=list)  # that a container must grant: PERFMON
    page_size: int | None = None  # for the emulator to present, in bytes
    # After each of these blocks, the kind's `enough` may declare the run complete.
    checkpoints: list[str] = field(default_factory=list)

    @cached_property
    def jobs(self) -> dict[str, Job]:
        return {job.id: job for block in self.blocks for job in block.jobs}

    def remaining(self, finished: set[str]) -> list[Block]:
        blocks = (Block(b.id, [j for j in b.jobs if j.id not in finished]) for b in self.blocks)
        return [block for block in blocks if block.jobs]

    def stages(self) -> Iterator[Plan]:
        """The plan cut at its checkpoints."""
        ends, start = set(self.checkpoints), 0
        for end, block in enumerate(self.blocks, 1):
            if block.id in ends or end == len(self.blocks):
                yield replace(self, blocks=self.blocks[start:end])
                start = end

    def up_to(self, last: str) -> Plan:
        """The plan without the blocks after this one."""
        end = [block.id for block in self.blocks].index(last) + 1
        return replace(self, blocks=self.blocks[:end])

    def same_work(self, other: Plan) -> bool:
        """Whether the two differ in nothing but their seed and order."""
        fields = ("kind", "arch", "allocators", "cases", "programs", "settings", "page_size")
        same_fields = all(getattr(self, name) == getattr(other, name) for name in fields)
        # The settings decide the blocks of a plan with checkpoints, and it may have been cut short.
        return same_fields and (bool(self.checkpoints) or self.jobs.keys() == other.jobs.keys())

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(data: dict[str, Any]) -> Plan:
        nested: dict[str, Any] = {
            "allocators": [Allocator(**allocator) for allocator in data["allocators"]],
            "programs": {name: Program(**p) for name, p in data["programs"].items()},
            "blocks": [Block(b["id"], [Job(**job) for job in b["jobs"]]) for b in data["blocks"]],
        }
        return Plan(**data | nested)
