"""Spreads a plan over a Slurm cluster as a job array. See docs/clusters.md."""

import secrets
import shlex
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from allocbench.base.errors import UserError
from allocbench.execute.executors.protocol import Execution, Lost
from allocbench.execute.launcher import tail
from allocbench.execute.spool import Order, Spool
from allocbench.model.plan import Block
from allocbench.model.provenance import Placement, Provenance

_DEFAULT_ARRAY_SIZE = 64
_PREFIX = "allocbench-"
# The controller serves everyone, so it is asked less and less often.
_FIRST_PAUSE, _LONGEST_PAUSE, _PAUSE_GROWTH = 0.5, 30.0, 1.1
_MOST_UNANSWERED = 5
_CANCEL_SECONDS = 45


def _slurm(*argv: str, script: str = "") -> str:
    done = subprocess.run(argv, input=script, capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = [line.removeprefix(f"{argv[0]}: ") for line in done.stderr.strip().splitlines()]
        raise Lost(f"{argv[0]} failed: {'; '.join(said[-3:])}")
    return done.stdout.strip()


def split(blocks: list[Block[Any]], most: int) -> list[list[str]]:
    """Deal the jobs out to tasks. A case stays whole, so one node warms it up and times it."""
    cases = dict.fromkeys(block.jobs[0].case for block in blocks)
    task_of = {case: number % most for number, case in enumerate(cases)}
    tasks: dict[int, list[str]] = defaultdict(list)
    for block in blocks:
        tasks[task_of[block.jobs[0].case]] += [job.id for job in block.jobs]
    return list(tasks.values())


class Array(Spool):
    """One submission. Slurm knows it by its folder's name, which exists before the job does, so a
    run that is killed at any moment can still find its jobs."""

    @staticmethod
    def within(parent: Path) -> "Array":
        folder = parent.absolute() / f"{_PREFIX}{secrets.token_hex(6)}"
        folder.mkdir(parents=True)
        return Array(folder)

    def submit(self, order: Order, placement: Placement) -> str:
        self.write_order(order)
        sharing = [] if placement.share_nodes else ["--exclusive"]
        chosen = [word for option in placement.sbatch for word in shlex.split(option)]
        # Last, so that they win. A requeued task would repeat the blocks that it had finished.
        fixed = ["--parsable", "--nodes=1", "--ntasks=1", "--no-requeue", "--output=task-%a.log"]
        fixed += [f"--array=0-{len(order.tasks) - 1}", f"--job-name={self.folder.name}"]
        worker = shlex.join([sys.executable, "-m", "allocbench.worker", str(self.folder)])
        command = ["sbatch", *sharing, *chosen, *fixed, f"--chdir={self.folder}"]
        return _slurm(*command, script=f"#!/bin/sh\nexec {worker}\n").partition(";")[0]

    def queued(self) -> bool:
        return bool(_slurm("squeue", "--noheader", "--format=%i", f"--name={self.folder.name}"))

    def wait(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        pause, unanswered = _FIRST_PAUSE, 0
        while True:
            try:
                queued, unanswered = self.queued(), 0
            except Lost:
                queued, unanswered = True, unanswered + 1
                if unanswered == _MOST_UNANSWERED:
                    raise
            meanwhile()
            if not queued:
                return
            time.sleep(pause)
            pause = min(pause * _PAUSE_GROWTH, _LONGEST_PAUSE)

    @contextmanager
    def cancelled_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            deadline = time.monotonic() + _CANCEL_SECONDS
            with suppress(Lost):
                _slurm("scancel", f"--name={self.folder.name}")
                while self.queued() and time.monotonic() < deadline:
                    time.sleep(_FIRST_PAUSE)
            raise

    def last_words(self) -> str:
        """Say why a task failed, as far as the logs show."""
        logs = [tail(path, 2000).splitlines() for path in sorted(self.folder.glob("task-*.log"))]
        for lines in logs:
            if said := [line for line in lines if not line.startswith(("building ", "running "))]:
                return said[-1]
        if logs:
            return "a task was cancelled, pre-empted or lost"
        return f"no task wrote a log: it was cancelled, or the nodes lack {self.folder.parent}"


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
        for left in sorted(home.glob(f"{_PREFIX}*")):
            follow(Array(left))
        if pending:
            rest = execution.plan.remaining(execution.plan.jobs.keys() - pending)
            tasks = split(rest, execution.placement.array_size or _DEFAULT_ARRAY_SIZE)
            array = Array.within(home)
            with array.cancelled_on_failure():
                job = array.submit(
                    Order(execution.plan, tasks, self._provenance), execution.placement
                )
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
    array = Array.within(execution.near)
    try:
        with array.cancelled_on_failure():
            job = array.submit(Order(execution.plan, [[]], None), execution.placement)
            execution.say(f"Waiting for Slurm job {job}, which builds on one node")
            array.wait()
        if provenance := array.read_provenance():
            return provenance
        log = tail(array.folder / "task-0.log", 4000).splitlines()
        said = "\n".join(line for line in log if not line.startswith("building "))
        raise UserError(f"Slurm job {job} failed: {said or array.last_words()}")
    finally:
        shutil.rmtree(array.folder, ignore_errors=True)


@contextmanager
def planning(placement: Placement, arch: str | None) -> Iterator[None]:
    """Plan on this machine. The nodes need its Python, so they are assumed to be like it."""
    for option in placement.sbatch:
        with suppress(ValueError):
            if "".join(shlex.split(option)).startswith("-"):
                continue
        raise UserError(f"--sbatch takes an option of sbatch, as in --sbatch=--time=60: '{option}'")
    yield


@contextmanager
def connect(execution: Execution) -> Iterator[SlurmSession]:
    if not shutil.which("sbatch"):
        raise UserError("sbatch was not found; use --executor slurm on a cluster's login node")
    # Every task compares its node with the stored provenance, so a resumed run needs no trial.
    yield SlurmSession(execution, execution.earlier or _try_a_node(execution))
