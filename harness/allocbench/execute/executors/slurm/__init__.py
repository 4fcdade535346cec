"""Spreads a plan over a Slurm cluster as a job array. See docs/clusters.md."""

import shlex
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from allocbench.base import target
from allocbench.base.errors import UserError
from allocbench.execute.executors.protocol import Execution, Lost
from allocbench.execute.executors.slurm.arrays import PREFIX, Array, grantable
from allocbench.execute.launcher import tail
from allocbench.execute.spool import Order
from allocbench.model.cost import BenchmarkCase, Driver
from allocbench.model.plan import AnyPlan, Block
from allocbench.model.provenance import Placement, Provenance

_DEFAULT_ARRAY_SIZE = 64


def split(blocks: list[Block[Any]], most: int) -> list[list[str]]:
    """Deal the jobs out to tasks. A case stays whole, so one node warms it up and times it."""
    cases = dict.fromkeys(block.jobs[0].case for block in blocks)
    task_of = {case: number % most for number, case in enumerate(cases)}
    tasks: dict[int, list[str]] = defaultdict(list)
    for block in blocks:
        tasks[task_of[block.jobs[0].case]] += [job.id for job in block.jobs]
    return list(tasks.values())


def _cpus_wanted(plan: AnyPlan) -> int:
    """Return the CPUs that the widest case needs. A server's client gets as many as the server."""
    cases = (case for case in plan.cases.values() if isinstance(case, BenchmarkCase))
    return max((c.threads * (2 if c.driver is Driver.SERVER else 1) for c in cases), default=1)


@dataclass
class SlurmSession:
    execution: Execution
    _provenance: Provenance

    def provenance(self) -> Provenance:
        return self._provenance

    def execute(self, blocks: list[Block[Any]], folder: Path) -> None:
        execution, home = self.execution, folder / "slurm"
        pending = {job.id for block in blocks for job in block.jobs}

        def collect(array: Array) -> None:
            for sample in array.collect(execution.plan):
                if sample.job in pending:
                    execution.observer.finished(sample)
                    pending.remove(sample.job)

        def follow(array: Array) -> None:
            """Collect samples until the array ends. Any left over stay for the next resume."""
            with array.cancelled_on_failure():
                array.wait(lambda: collect(array))

        # An allocbench that was killed leaves its array running, and that work is not wasted.
        for left in sorted(home.glob(f"{PREFIX}*")):
            follow(Array(left))
        if pending:
            rest = execution.plan.remaining(execution.plan.jobs.keys() - pending)
            tasks = split(rest, execution.placement.array_size or _DEFAULT_ARRAY_SIZE)
            order = Order(execution.plan, tasks, self._provenance, execution.history)
            cpus = min(_cpus_wanted(execution.plan), self._provenance.host.cpus)
            array = Array.within(home)
            with array.cancelled_on_failure():
                job = array.submit(order, execution.placement, cpus)
                execution.say(f"Submitted Slurm job {job}, an array of {len(tasks)}")
            follow(array)
            if pending:
                raise Lost(
                    f"Slurm job {job} ended with {len(pending)} jobs unfinished "
                    f"({array.last_words()}); its logs are in {array.folder}"
                )
        shutil.rmtree(home, ignore_errors=True)


def _try_a_node(execution: Execution) -> Provenance:
    """Build on one node first: a mistake then costs one job, and the run has its provenance."""
    cpus = grantable(execution.placement, _cpus_wanted(execution.plan))
    array = Array.within(execution.near)
    try:
        with array.cancelled_on_failure():
            job = array.submit(Order(execution.plan, [[]], None), execution.placement, cpus)
            execution.say(f"Waiting for Slurm job {job}, which builds on one node")
            array.wait()
        if provenance := array.read_provenance():
            return provenance
        log = tail(array.folder / "task-0.log", 4000).splitlines()
        said = "\n".join(line for line in log if not line.startswith("building "))
        raise UserError(f"Slurm job {job} failed: {said or array.last_words()}")
    finally:
        shutil.rmtree(array.folder, ignore_errors=True)


def _answer(question: target.Question) -> Any:
    """Answer as this machine, except that its CPUs set no limit. Reports count the nodes' CPUs."""
    asks_cpus = question[0] == f"{target.__name__}.{target.cpus.__name__}"
    return sys.maxsize if asks_cpus else target.answer(question)


@contextmanager
def planning(placement: Placement, arch: str | None) -> Iterator[None]:
    """Plan on this machine. The nodes need its Python, so they are assumed to be like it."""
    for option in placement.sbatch:
        with suppress(ValueError):
            if "".join(shlex.split(option)).startswith("-"):
                continue
        raise UserError(f"--sbatch takes an option of sbatch, as in --sbatch=--time=60: '{option}'")
    with target.answered_by(_answer):
        yield


@contextmanager
def connect(execution: Execution) -> Iterator[SlurmSession]:
    if not shutil.which("sbatch"):
        raise UserError("sbatch was not found; use --executor slurm on a cluster's login node")
    # Every task compares its node with the stored provenance, so a resumed run needs no trial.
    yield SlurmSession(execution, execution.earlier or _try_a_node(execution))
