"""Executors carry a plan out somewhere. Each is a module here with a `connect` function.

They know nothing of suites or kinds: a job goes in, and a sample comes out.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol, cast

from allocbench import discovery

if TYPE_CHECKING:
    from allocbench.execute.workbench import Workbench
    from allocbench.plan import Block, Job, Plan, Sample

    Perform = Callable[[Job, Workbench], Sample]


class Observer(Protocol):
    """Told of progress. `finished` is called once a job, and never from two threads at once."""

    def building(self, what: str) -> None: ...
    def started(self, job: Job) -> None: ...
    def finished(self, sample: Sample) -> None: ...


class Session(Protocol):
    """A place where the plan's allocators and programs have been built."""

    def provenance(self) -> dict[str, Any]:
        """`Workbench.provenance` of the machine that does the work."""

    def execute(self, blocks: list[Block]) -> None:
        """Perform these blocks. However it ends, nothing that it started is left running."""


class Executor(Protocol):
    def connect(
        self, plan: Plan, perform: Perform, observer: Observer
    ) -> AbstractContextManager[Session]: ...


def names() -> list[str]:
    return discovery.names(__name__)


def find(name: str) -> Executor:
    return cast(Executor, discovery.module(__name__, name, "executor"))
