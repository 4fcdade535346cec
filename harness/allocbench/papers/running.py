"""Runs a reproduction's command lines one after another, inside its budget."""

import ctypes
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from allocbench import papers, store
from allocbench.base.errors import unknown
from allocbench.papers import budgeting, choosing
from allocbench.papers.choosing import Task
from allocbench.papers.record import Entry, Record

_GRACE = 3  # seconds for a command to see the terminal's interrupt by itself
_RESERVE = 0.04  # this share of the budget is kept back, so the last task is seldom cut short
_PR_SET_PDEATHSIG = 1
_SPENT = "the budget was spent"


def command_line(words: list[str], folder: Path) -> str:
    return shlex.join(["allocbench", *words, "--out", str(folder)])


def _state(folder: Path) -> tuple[bool, bool]:
    """Return whether the run there has begun, and whether it has finished."""
    if not (folder / "run.json").is_file():
        return False, False
    return True, not store.read(folder, quietly=True).missing


def _end_with(parent: int) -> None:
    """Have the kernel interrupt this process when its parent dies, even of SIGKILL."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    if os.getppid() != parent:
        os._exit(1)


def _perform(words: list[str], seconds: float) -> int | None:
    """Run a command and return its exit status, or None if its time ran out."""
    command = [sys.executable, "-m", "allocbench", *words]
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        preexec_fn=partial(_end_with, os.getpid()),
    ) as child:
        try:
            return child.wait(seconds)
        except subprocess.TimeoutExpired:
            child.terminate()  # which it takes as an interrupt, keeping every finished sample
            return None
        except KeyboardInterrupt:
            try:
                child.wait(_GRACE)
            except subprocess.TimeoutExpired:
                child.terminate()
            child.wait()
            raise


class Reproduction:
    """The work that is left in a folder, which may be new."""

    def __init__(self, record: Record, folder: Path, budget: float) -> None:
        self.record, self.folder, self.budget = record, folder, budget
        experiments = [e for name in record.papers for e in papers.find(name).experiments]
        earlier = record.left_out
        tasks, record.left_out = choosing.choose(experiments, record.machine)
        names = [task.name for task in tasks] + list(record.left_out)
        for name in (*record.only, *record.skip):
            if name not in names:
                raise unknown("experiment", name, names)
        waiting = []
        for task in tasks:
            if _state(folder / task.name)[1]:
                continue
            if task.name in record.skip or (record.only and task.name not in record.only):
                record.left_out[task.name] = earlier.get(task.name, "not asked for")
            else:
                waiting.append(task)
        self.tasks = budgeting.affordable(waiting, budget)
        for task in waiting:
            if task not in self.tasks:
                least = budgeting.least(task)
                record.left_out[task.name] = f"the budget lacks the {least:.0f} s that it needs"
        # Timed experiments run first, and the time that they leave over goes to more trials. The
        # longest run first, so that shorter ones can absorb an error in the time estimate.
        self.tasks.sort(key=lambda t: (not t.timed, not t.leading, -budgeting.least(t)))

    def _next(self, index: int, seconds: float) -> tuple[Entry, float]:
        """Plan a task, given the seconds left for it and the later ones. Return its cost too."""
        task, started = self.tasks[index], self.record.started
        sizes = {name: entry.size for name, entry in started.items()}
        promised = 0 if self.record.smallest else seconds - _RESERVE * self.budget
        made = budgeting.command(self.tasks[index:], promised, sizes)
        if not (task.name in started and _state(self.folder / task.name)[0]):
            started[task.name] = Entry(made.words, made.size, task.notes, task.swaps)
        return started[task.name], made.seconds

    def rehearse(self) -> Iterator[tuple[str, Entry, float]]:
        """Yield each task's name, entry and seconds, supposing that every estimate is right."""
        left = self.budget
        for index, task in enumerate(self.tasks):
            entry, seconds = self._next(index, left)
            left -= seconds
            yield task.name, entry, seconds

    def carry_out(self, say: Callable[[str], None]) -> bool:
        """Run the tasks, and return whether every command that ran succeeded."""
        deadline, succeeded = time.monotonic() + self.budget, True
        # Should this process be killed, the record says why the rest are missing.
        self.record.left_out |= {task.name: "the run was interrupted" for task in self.tasks}
        self.record.write(self.folder)
        for index, task in enumerate(self.tasks):
            if (left := deadline - time.monotonic()) <= 0:
                self.record.left_out[task.name] = _SPENT
            else:
                say(f"\n[{index + 1}/{len(self.tasks)}] {task.name}")
                succeeded &= self._one(task, self._next(index, left)[0], left, say)
            self.record.write(self.folder)
        return succeeded

    def _one(self, task: Task, entry: Entry, left: float, say: Callable[[str], None]) -> bool:
        folder = self.folder / task.name
        self.record.write(self.folder)
        words = [*entry.words, "--out", str(folder)]
        if _state(folder)[0]:
            words = [*task.experiment.verb.split(), "--resume", str(folder)]
        say(shlex.join(["allocbench", *words]))
        status = _perform(words, left)
        if _state(folder)[1]:
            del self.record.left_out[task.name]
        elif status is None:
            self.record.left_out[task.name] = f"{_SPENT} before it finished"
        else:
            self.record.left_out[task.name] = f"its command ended with status {status}"
        return not status
