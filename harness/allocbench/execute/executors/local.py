"""Performs a plan on this machine."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from allocbench.base import host, paths
from allocbench.execute.executors.protocol import Execution, Observer, Performer
from allocbench.execute.workbench import Workbench
from allocbench.model.plan import AnyPlan, Block, Job
from allocbench.model.provenance import Placement, Provenance
from allocbench.model.samples import Sample


@dataclass
class LocalSession:
    plan: AnyPlan
    bench: Workbench
    perform: Callable[[Job[Any]], Sample]
    observer: Observer

    def provenance(self) -> Provenance:
        return self.bench.provenance(self.plan.files)

    def execute(self, blocks: list[Block[Any]], folder: Path) -> None:
        self.perform_blocks(blocks)

    def perform_blocks(self, blocks: list[Block[Any]]) -> None:
        jobs = [job for block in blocks for job in block.jobs]
        if not self.plan.parallel:
            for job in jobs:
                self.observer.finished(self._sample(job))
            return
        # Threads are enough: each spends its time waiting for a launcher.
        pool = ThreadPoolExecutor(host.cpus())
        try:
            for future in as_completed([pool.submit(self._sample, job) for job in jobs]):
                self.observer.finished(future.result())
        except BaseException:
            self.bench.cancel()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _sample(self, job: Job[Any]) -> Sample:
        self.observer.started(job)
        started, clock = time.time(), time.monotonic()
        sample = self.perform(job)
        sample.started, sample.elapsed = round(started, 3), round(time.monotonic() - clock, 4)
        return sample


@contextmanager
def session(plan: AnyPlan, performer: Performer, observer: Observer) -> Iterator[LocalSession]:
    with paths.scratch() as scratch:
        bench = Workbench(
            scratch, plan.arch, plan.allocators, plan.programs, plan.page_size, observer.building
        )
        yield LocalSession(plan, bench, performer(plan, bench), observer)


def planning(placement: Placement, arch: str | None) -> AbstractContextManager[None]:
    return nullcontext()


def connect(execution: Execution) -> AbstractContextManager[LocalSession]:
    return session(execution.plan, execution.performer, execution.observer)
