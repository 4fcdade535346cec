"""One job array: how it is submitted, watched and cancelled with Slurm's own commands."""

import os
import secrets
import shlex
import subprocess
import sys
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from allocbench.base.files import write_atomically
from allocbench.execute.executors.protocol import Lost
from allocbench.execute.launcher import tail
from allocbench.execute.spool import Order, Spool
from allocbench.model.provenance import Placement

PREFIX = "allocbench-"
_RECEIPT = "submitted"  # holds what sbatch printed: the job's id and, after a ";", its cluster
# The controller serves everyone, so it is asked less and less often.
_FIRST_PAUSE, _LONGEST_PAUSE, _PAUSE_GROWTH = 0.5, 30.0, 1.1
_MOST_UNANSWERED = 5
_CANCEL_SECONDS = 45
# These variables narrow or redirect squeue and scancel, and so could hide our job from them.
_FILTERS = ("SQUEUE_", "SCANCEL_", "SLURM_CLUSTERS")
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}


def _run(argv: list[str], script: str = "", env: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        argv, input=script, env=env, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        said = [line.removeprefix(f"{argv[0]}: ") for line in done.stderr.strip().splitlines()]
        raise Lost(f"{argv[0]} failed: {'; '.join(said[-3:])}")
    return done.stdout.strip()


def _sbatch(placement: Placement, cpus: int) -> list[str]:
    """Return the start of the command. Of two options that conflict, the later one wins."""
    if placement.share_nodes:
        share = [f"--cpus-per-task={cpus}"] if cpus > 1 else []
    else:
        share = ["--exclusive"]
    chosen = [word for option in placement.sbatch for word in shlex.split(option)]
    return ["sbatch", *share, *chosen, "--nodes=1", "--ntasks=1"]


def grantable(placement: Placement, wanted: int) -> int:
    """Return how many of the CPUs that a task wants Slurm would give it on a shared node."""

    def refused(cpus: int) -> bool:
        try:
            _run([*_sbatch(placement, cpus), "--test-only"], "#!/bin/sh\n")
        except Lost:
            return True
        return False

    if not placement.share_nodes or wanted == 1 or not refused(wanted):
        return wanted
    return 1 + bisect_left(range(2, wanted), True, key=refused)


class Array(Spool):
    """One submission. Slurm knows it by its folder's name, which exists before the job does, so a
    run that is killed at any moment can still find its jobs."""

    @staticmethod
    def within(parent: Path) -> "Array":
        folder = parent.absolute() / f"{PREFIX}{secrets.token_hex(6)}"
        folder.mkdir(parents=True)
        return Array(folder)

    def submit(self, order: Order, placement: Placement, cpus: int) -> str:
        """Submit the tasks, each with this many CPUs if nodes are shared. Return the job's id."""
        self.write_order(order)
        # A requeued task would repeat the blocks that it had finished.
        fixed = ["--parsable", "--no-requeue", "--output=task-%a.log", f"--chdir={self.folder}"]
        fixed += [f"--array=0-{len(order.tasks) - 1}", f"--job-name={self.folder.name}"]
        worker = shlex.join([sys.executable, "-m", "allocbench.worker", str(self.folder)])
        said = _run([*_sbatch(placement, cpus), *fixed], f"#!/bin/sh\nexec {worker}\n")
        receipt = said.rpartition("\n")[2]  # a site's wrapper may print something first
        write_atomically(self.folder / _RECEIPT, receipt)
        job = receipt.partition(";")[0]
        self._await_listing(job)
        return job

    def _ask(self, *argv: str) -> str:
        """Run squeue or scancel on this array alone, on the cluster that accepted it."""
        cluster = tail(self.folder / _RECEIPT, 1000).strip().partition(";")[2]
        where = [f"--clusters={cluster}"] if cluster else []
        env = {name: value for name, value in os.environ.items() if not name.startswith(_FILTERS)}
        return _run([*argv, *where, f"--name={self.folder.name}"], env=env)

    def _states(self) -> set[str]:
        """Return the states of the tasks. Slurm forgets a task some minutes after its end."""
        listed = self._ask("squeue", "--all", "--states=all", "--noheader", "--format=state=%T")
        return {w.removeprefix("state=") for w in listed.split() if w.startswith("state=")}

    def _await_listing(self, job: str) -> None:
        """Make sure that squeue shows the new job. Only then does its absence mean its end."""
        why = "squeue does not list it"
        for attempt in range(_MOST_UNANSWERED):
            time.sleep(_FIRST_PAUSE * attempt)
            try:
                if self._states():
                    return
            except Lost as error:
                why = str(error)
        raise Lost(f"cannot follow Slurm job {job} ({why}); check that it has been cancelled")

    def queued(self) -> bool:
        return bool(self._states() - _ENDED)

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
                self._ask("scancel")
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
