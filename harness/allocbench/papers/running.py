"""Runs a reproduction's command lines one after another, inside its budget."""

import ctypes
import math
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from allocbench import papers, store
from allocbench.base.errors import UserError, unknown
from allocbench.papers import budgeting, choosing, studyfile
from allocbench.papers.choosing import Task
from allocbench.papers.model import PROFILE, RUN
from allocbench.papers.record import Entry, Record
from allocbench.render.text import printable

_GRACE = 3  # seconds for a command to see the terminal's interrupt by itself
_RESERVE = 0.04  # this share of the budget is kept back, so the last task is seldom cut short
_PR_SET_PDEATHSIG = 1
_SPENT, _INTERRUPTED = "the budget was spent", "the run was interrupted"


def command_line(words: list[str], folder: Path, placement: Sequence[str] = ()) -> str:
    return shlex.join(["allocbench", *_with(words, *placement, "--out", str(folder))])


def _with(words: list[str], *flags: str) -> list[str]:
    """Add flags. Whatever follows a user's own command would belong to that, so they go before."""
    own_command = words[0] in (RUN, PROFILE) and "--" in words
    return [words[0], *flags, *words[1:]] if own_command else [*words, *flags]


def _unbudgeted(task: Task) -> list[str]:
    return budgeting.command([task], math.inf, {}).words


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


def _perform(words: list[str], home: str, seconds: float) -> int | None:
    """Run a command and return its exit status, or None if its time ran out."""
    # -P keeps a study's own files, such as a random.py, from being imported.
    command = [sys.executable, "-P", "-m", "allocbench", *words]
    with subprocess.Popen(
        command,
        cwd=home or None,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        preexec_fn=partial(_end_with, os.getpid()),
    ) as child:
        try:
            return child.wait(seconds if seconds < math.inf else None)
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
        self._reserve = _RESERVE * budget if budget < math.inf else 0
        experiments = [e for name in record.papers for e in papers.find(name).experiments]
        self.study = record.study and studyfile.read(record.study, Path(studyfile.NAME))
        earlier = record.left_out
        tasks, record.left_out = choosing.choose(
            self.study.experiments if self.study else experiments, record.machine
        )
        if self.study:
            unset = self.study.left_out.items()
            record.left_out |= {name: why for name, why in unset if not _state(folder / name)[0]}
            self._check_unchanged(tasks, self.study.lacking)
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
        self.tasks = self._in_order(budgeting.affordable(waiting, budget))
        self._unaffordable = [task for task in waiting if task not in self.tasks]
        for task in self._unaffordable:
            least = budgeting.least(task)
            record.left_out[task.name] = f"the budget lacks the {least:.0f} s that it needs"

    def _in_order(self, tasks: list[Task]) -> list[Task]:
        """Timed experiments run first, and the time that they leave over goes to more trials.

        The longest run first, so that shorter ones can absorb an error in the time estimate.
        """
        if self.study:
            return tasks
        return sorted(tasks, key=lambda t: (not t.timed, not t.leading, -budgeting.least(t)))

    def _admit(self, done: int, seconds: float) -> None:
        """Give the time that the finished tasks have saved to those that did not fit."""
        spare = seconds - self._reserve - sum(map(budgeting.least, self.tasks[done:]))
        admitted = budgeting.affordable(self._unaffordable, spare)
        self._unaffordable = [task for task in self._unaffordable if task not in admitted]
        self.tasks[done:] = self._in_order([*self.tasks[done:], *admitted])
        self.record.left_out |= {task.name: _INTERRUPTED for task in admitted}

    def _check_unchanged(self, tasks: list[Task], lacking: Mapping[str, str]) -> None:
        """An experiment that began without an allocator stays so when its parameter gets a value.

        Otherwise that value could never be given to the experiments that were left out for it.
        """
        for task in tasks:
            entry = self.record.started.get(task.name)
            if not (entry and _state(self.folder / task.name)[0]):
                continue
            had = [text for text in task.allocators if lacking[text] not in entry.notes]
            if entry.asked != _unbudgeted(replace(task, allocators=had)):
                raise UserError(
                    f"the experiment {task.name} has changed since it was measured; give it "
                    "another name, or start a new folder"
                )

    def _next(self, index: int, seconds: float) -> tuple[Entry, float]:
        """Plan a task, given the seconds left for it and the later ones. Return its cost too."""
        task, started = self.tasks[index], self.record.started
        sizes = {name: entry.size for name, entry in started.items()}
        promised = 0 if self.record.smallest else seconds - self._reserve
        made = budgeting.command(self.tasks[index:], promised, sizes)
        if not (task.name in started and _state(self.folder / task.name)[0]):
            asked = _unbudgeted(task) if self.study else []
            started[task.name] = Entry(made.words, made.size, task.notes, task.swaps, asked)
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
        self.record.left_out |= {task.name: _INTERRUPTED for task in self.tasks}
        self.record.write(self.folder)
        for index, task in enumerate(self.tasks):  # which `_admit` may lengthen
            if (left := deadline - time.monotonic()) <= 0:
                self.record.left_out[task.name] = _SPENT
            else:
                say(f"\n[{index + 1}/{len(self.tasks)}] {task.name}")
                succeeded &= self._one(task, self._next(index, left)[0], left, say)
                self._admit(index + 1, deadline - time.monotonic())
            self.record.write(self.folder)
        return succeeded

    def _one(self, task: Task, entry: Entry, left: float, say: Callable[[str], None]) -> bool:
        folder = self.folder / task.name
        self.record.write(self.folder)
        # A study's commands run in its own folder.
        target = str(folder.absolute() if self.study else folder)
        words = _with(entry.words, *self.record.placement, "--out", target)
        if _state(folder)[0]:
            words = [*task.experiment.verb.split(), "--resume", target]
        for note in entry.notes:
            say(printable(f"{note}."))
        say(printable(shlex.join(["allocbench", *words])))
        status = _perform(words, self.record.study.home if self.record.study else "", left)
        if _state(folder)[1]:
            del self.record.left_out[task.name]
        elif status is None:
            self.record.left_out[task.name] = f"{_SPENT} before it finished"
        else:
            self.record.left_out[task.name] = f"its command ended with status {status}"
        return not status
