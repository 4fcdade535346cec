"""Divides a budget among tasks, and turns each share into a command line."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from allocbench.measure.cost.turns.timer import TRIAL_EVERY
from allocbench.model.allocators import BASELINE
from allocbench.papers.choosing import Task
from allocbench.papers.model import PROFILE, PROTECT, REPLAY, RUN, Scale

DEFAULT = 600  # seconds
_START_UP = 4  # seconds for a command to plan, and to report afterwards
_LENGTHS = ("--repeat", "--precision", "--budget")
_FEWEST_BLOCKS = 2  # fewer give no interval
_FEW_BLOCKS = 3  # up to this many get --repeat, since losing one would widen intervals most
_LEADING_BLOCKS = 5  # the first experiment moves to a larger size only if this many fit
_ROOMY_BLOCKS = 10  # if this many fit, memory is measured three times
# Each step up is a workload's nth size, and a number of blocks.
_STEPS = ((0, 3), (1, 3), (1, 5), (2, 5), (3, 5), (4, 5))


@dataclass(frozen=True)
class PlannedCommand:
    words: list[str]  # after `allocbench`, and without --out
    size: str
    seconds: float  # a guess


def _seconds(task: Task, scale: Scale, blocks: int) -> float:
    one = task.pass_seconds(scale)
    if task.experiment.verb == RUN:
        watched = task.pass_seconds(scale, True) * (1 + ("--syscalls" in task.experiment.flags))
        passes = 1 if task.experiment.once else blocks
        if task.experiment.in_turns:  # the screening, the undisturbed runs and the trials
            watched += scale.seconds
            passes += 2 * math.ceil(blocks / TRIAL_EVERY)
        one = scale.seconds + watched + one * passes
    elif task.experiment.verb == PROFILE:
        one *= 3
    return _START_UP + one


def least(task: Task) -> float:
    if task.experiment.verbatim:
        return 0
    return _seconds(task, task.workload.scales[0], _FEWEST_BLOCKS)


def affordable(tasks: Sequence[Task], budget: float) -> list[Task]:
    """Return the tasks that fit the budget at their smallest size. Earlier tasks have priority."""
    kept = []
    for task in tasks:
        if least(task) <= budget:
            kept.append(task)
            budget -= least(task)
    return kept


def _first_share(tasks: Sequence[Task], budget: float) -> tuple[Scale, float]:
    """Divide the budget among all the tasks, and return the first one's size and seconds.

    All start at their smallest. Each step of `_STEPS` is then offered to every task in turn, for as
    long as the budget lasts.
    """
    scales = [task.workload.scales[0] for task in tasks]
    costs = [least(task) for task in tasks]
    for rung, blocks in _STEPS:
        offers = [task.workload.scales[: rung + 1][-1] for task in tasks]
        prices = [
            _seconds(task, offer, _LEADING_BLOCKS if task.leading and rung else blocks)
            for task, offer in zip(tasks, offers, strict=True)
        ]
        # The first experiment chooses first. Cheap steps of short runs follow, as they gain most.
        turns = [
            (not task.leading, (price - cost) * scale.seconds)
            for task, price, cost, scale in zip(tasks, prices, costs, scales, strict=True)
        ]
        for n in sorted(range(len(tasks)), key=turns.__getitem__):
            if costs[n] < prices[n] <= budget - sum(costs) + costs[n]:
                scales[n], costs[n] = offers[n], prices[n]
    # What is left buys more blocks.
    repeated = sum(cost for task, cost in zip(tasks, costs, strict=True) if _repeats(task))
    spare = max(budget - sum(costs), 0)
    return scales[0], costs[0] * (1 + spare / repeated if _repeats(tasks[0]) else 1)


def _repeats(task: Task) -> bool:
    return task.experiment.verb == RUN and not task.experiment.once


def _verbatim(tasks: Sequence[Task], budget: float) -> PlannedCommand:
    """Nothing is known of these commands' lengths, so each is offered an equal share.

    A run that does not say how long to go on repeats until its share is spent.
    """
    task, share = tasks[0], budget / len(tasks)
    flags = task.experiment.flags
    own = {word.partition("=")[0] for word in takewhile("--".__ne__, flags)}
    words = task.experiment.verb.split()
    if task.experiment.verb == RUN and 0 < share < math.inf and own.isdisjoint(_LENGTHS):
        words += ["--budget", f"{max(share - _START_UP, 1):.0f}s"]
    allocators = (word for text in task.allocators for word in ("-a", text))
    return PlannedCommand([*words, *allocators, *flags], "", 0)


def command(tasks: Sequence[Task], budget: float, sizes: Mapping[str, str]) -> PlannedCommand:
    """Return the command line of the first task. `sizes` holds the sizes that earlier tasks got."""
    task = tasks[0]
    experiment, workload = task.experiment, task.workload
    if experiment.verbatim:
        return _verbatim(tasks, budget)
    scale, seconds = _first_share(tasks, budget)
    if experiment.follows:
        scale = next((s for s in workload.scales if s.size == sizes.get(workload.name)), scale)
    words = experiment.verb.split()
    for suite in workload.suites:
        words += ["--suite", suite]
    words += task.tree_flags
    for name in workload.benchmarks:
        words += [name] if experiment.verb == REPLAY else ["-b", name]
    if scale.size:
        words += ["--trials" if experiment.verb in (PROTECT, REPLAY) else "--size", scale.size]
    if workload.threads:
        words += ["--threads", ",".join(map(str, workload.threads))]
    words += [*workload.flags, *experiment.flags]
    if experiment.verb == RUN and not experiment.in_turns:
        words += ["--timing", "serial"]
    for text in task.allocators or [BASELINE]:
        words += ["-a", text.format_map(scale.variables)]
    if not _repeats(task):
        words += ["--repeat", "1"] * (experiment.verb == RUN)
        return PlannedCommand(words, scale.size, _seconds(task, scale, 1))
    roomy = _seconds(task, scale, _ROOMY_BLOCKS) <= seconds
    words += ["--memory-repeat", "3" if roomy else "1"]
    for blocks in (_FEWEST_BLOCKS, _FEW_BLOCKS):
        if seconds < _seconds(task, scale, blocks + 1):
            words += ["--repeat", str(blocks)]
            return PlannedCommand(words, scale.size, _seconds(task, scale, blocks))
    return PlannedCommand([*words, "--budget", f"{seconds - _START_UP:.0f}s"], scale.size, seconds)
