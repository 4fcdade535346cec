"""Executors carry a plan out somewhere. Each is a module here with `planning` and `connect`.

They know nothing of suites or kinds: a job goes in, and a sample comes out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from allocbench.base import discovery
from allocbench.base.errors import UserError

if TYPE_CHECKING:
    from allocbench.execute.workbench import Workbench
    from allocbench.plan import Block, Job, Plan, Sample

    Perform = Callable[[Job, Workbench], Sample]


class Lost(UserError):
    """The place where the jobs ran gave out. What was finished is sound, and can be resumed."""


def _of(executor: str, default: Any) -> Any:
    return field(default=default, metadata={"executor": executor})


@dataclass(frozen=True)
class Placement:
    """Where and how a plan is carried out. Each field is a flag, and is stored with the run."""

    executor: str = "local"
    image: str | None = _of("docker", None)
    cpuset: str | None = _of("docker", None)
    memory_limit: int | None = _of("docker", None)  # bytes
    mount: Sequence[str] = _of("docker", ())
    sbatch: Sequence[str] = _of("slurm", ())
    share_nodes: bool = _of("slurm", False)
    array_size: int | None = _of("slurm", None)


class Observer(Protocol):
    """Told of progress. `finished` is called once a job, and never from two threads at once."""

    def building(self, what: str) -> None: ...
    def started(self, job: Job) -> None: ...
    def finished(self, sample: Sample) -> None: ...


@dataclass(frozen=True)
class Request:
    plan: Plan
    perform: Perform
    observer: Observer
    say: Callable[[str], None]  # tells the user
    placement: Placement
    near: Path  # an existing folder on the results' file system
    earlier: dict[str, Any] | None  # the provenance of the run that is being resumed


class Session(Protocol):
    """A place where the plan's allocators and programs have been built."""

    def provenance(self) -> dict[str, Any]:
        """`Workbench.provenance` of the machine that does the work."""

    def execute(self, blocks: list[Block], folder: Path) -> None:
        """Perform these blocks of the run in `folder`. Whether it returns or raises, nothing that
        it started is left running."""


class Executor(Protocol):
    def planning(self, placement: Placement, arch: str | None) -> AbstractContextManager[None]:
        """Within this, `target` describes the place where the jobs will run."""

    def connect(self, request: Request) -> AbstractContextManager[Session]: ...


def names() -> list[str]:
    return discovery.names(__name__)


def find(name: str) -> Executor:
    return cast(Executor, discovery.module(__name__, name, "executor"))
