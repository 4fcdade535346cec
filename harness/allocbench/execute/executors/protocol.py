"""What every executor offers. An executor knows nothing of what is measured: it is given jobs,
and hands back their samples."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from allocbench.base.errors import UserError
from allocbench.execute.workbench import Workbench
from allocbench.model.plan import AnyPlan, Block, Job
from allocbench.model.provenance import Placement, Provenance
from allocbench.model.samples import Sample

# Given a plan and a workbench that is ready for it, returns the function that performs one job.
Performer = Callable[[AnyPlan, Workbench], Callable[[Job[Any]], Sample]]


class Lost(UserError):
    """The place where the jobs ran gave out. What was finished is sound, and can be resumed."""


class Observer(Protocol):
    """Is told of progress. `finished` is called once a job, and never from two threads at once."""

    def building(self, what: str) -> None: ...
    def started(self, job: Job[Any]) -> None: ...
    def finished(self, sample: Sample) -> None: ...


@dataclass(frozen=True)
class Execution:
    """A plan that is to be carried out, and whom to tell about it."""

    plan: AnyPlan
    performer: Performer
    history: list[Sample]  # the run's samples so far, which a performer elsewhere must be given
    observer: Observer
    say: Callable[[str], None]  # tells the user
    placement: Placement
    near: Path  # an existing folder on the results' file system
    earlier: Provenance | None  # that of the run that is being resumed


class Session(Protocol):
    """A place where the plan's allocators and programs have been built."""

    def provenance(self) -> Provenance:
        """Describe the machine that does the work."""

    def execute(self, blocks: list[Block[Any]], folder: Path) -> None:
        """Perform these blocks of the run in `folder`, and leave nothing running afterwards."""


class Executor(Protocol):
    def planning(self, placement: Placement, arch: str | None) -> AbstractContextManager[None]:
        """Within this context, `target` describes the place where the jobs will run."""

    def connect(self, execution: Execution) -> AbstractContextManager[Session]: ...
