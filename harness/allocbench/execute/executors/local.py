"""Performs a plan on this machine."""

from __future__ import annotations

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from allocbench.base import host, paths
from allocbench.execute.workbench import Workbench
from allocbench.plan import Block, Job, Plan, Sample

if TYPE_CHECKING:
    from allocbench.execute.executors import Observer, Perform, Placement, Request


@dataclass
class LocalSession:
    bench: Workbench
    perform: Perform
    observer: Observer

    def provenance(self) -> dict[str, Any]:
        return self.bench.provenance()

    def execute(self, blocks: list[Block], folder: Path) -> None:
        self.perform_blocks(blocks)

    def perform_blocks(self, blocks: list[Block]) -> None:
        jobs = [job for block in blocks for job in block.jobs]
        if not self.bench.plan.parallel:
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

    def _sample(self, job: Job) -> Sample:
        self.observer.started(job)
        started, clock = time.time(), time.monotonic()
        sample = self.perform(job, self.bench)
        identity = {"job": job.id, "allocator": job.allocator, "case": job.case}
        timing = {"started": round(started, 3), "elapsed": round(time.monotonic() - clock, 4)}
        return identity | sample | timing


@contextmanager
def session(plan: Plan, perform: Perform, observer: Observer) -> Iterator[LocalSession]:
    with paths.scratch() as scratch:
        yield LocalSession(Workbench(plan, scratch, observer.building), perform, observer)


def planning(placement: Placement, arch: str | None) -> AbstractContextManager[None]:
    return nullcontext()


def connect(request: Request) -> AbstractContextManager[LocalSession]:
    return session(request.plan, request.perform, request.observer)
