"""From the flags of `allocbench run` to a plan."""

import random
from dataclasses import asdict, dataclass, replace
from typing import Any

from allocbench.allocators.catalogue import BASELINE
from allocbench.allocators.specs import Allocator
from allocbench.base import target
from allocbench.base.errors import UserError
from allocbench.kinds.run import passes, selecting, stopping
from allocbench.kinds.run.instruments import perf, syscalls
from allocbench.plan import Block, Plan
from allocbench.suites import servers
from allocbench.suites.model import Case

DEFAULT_MEMORY_REPEAT = 3
DEFAULT_BUDGET_SECONDS = 600
MOST_JOBS = 1_000_000
CONTROL = "control"
# A run that stops by itself is planned up to the lower of these, but for at least 50 rounds.
_MOST_OPEN_ROUNDS, _MOST_OPEN_JOBS = 1000, 20_000


@dataclass(frozen=True)
class Wishes(selecting.Workload):
    """The flags of `allocbench run` that are its own."""

    repeat: int
    memory_repeat: int | None
    precision: float | None
    budget: float | None
    control: bool
    perf: bool
    syscalls: bool


def make_plan(wishes: Wishes, allocators: list[Allocator], arch: str, seed: int) -> Plan:
    selection = selecting.select(wishes, arch)
    if (wishes.perf or wishes.syscalls) and arch != target.arch():
        raise UserError("--perf and --syscalls would count the emulator; run on that architecture")
    if wishes.perf and not target.which("perf"):
        raise UserError("--perf needs perf; install the package linux-perf")
    if wishes.control:
        if any(allocator.label == CONTROL for allocator in allocators):
            raise UserError(f"--control takes the label '{CONTROL}'; give yours another")
        allocators = [allocators[0], replace(allocators[0], label=CONTROL), *allocators[1:]]
    cases = {case.key: _with_counters(case, wishes) for case in selection.cases}
    jobs_a_round = len(cases) * len(allocators)
    settings = _settings(wishes, jobs_a_round)
    if wishes.control:
        settings["control"] = True
    if sum(settings["rounds"].values()) * jobs_a_round > MOST_JOBS:
        raise UserError(f"that would be more than {MOST_JOBS:,} samples; lower --repeat")
    labels = [allocator.label for allocator in allocators]
    blocks = schedule(list(cases), labels, settings["rounds"], random.Random(seed))
    return Plan(
        kind="run",
        arch=arch,
        seed=seed,
        allocators=allocators,
        cases={key: asdict(case) for key, case in cases.items()},
        blocks=blocks,
        programs=selection.programs,
        files=list(dict.fromkeys(selection.files)),
        settings=settings,
        notes=selection.notes,
        needs=list(dict.fromkeys(selection.needs)),
        capabilities=["PERFMON"] if wishes.perf else [],
        checkpoints=_checkpoints(blocks) if "budget" in settings else [],
    )


def _settings(wishes: Wishes, jobs_a_round: int) -> dict[str, Any]:
    rounds = {
        passes.MEMORY: wishes.memory_repeat or min(wishes.repeat, DEFAULT_MEMORY_REPEAT),
        passes.TIME: wishes.repeat,
    }
    if wishes.perf:
        rounds[passes.PERF] = wishes.repeat
    if wishes.syscalls:
        rounds[passes.SYSCALLS] = 1
    if not (wishes.precision or wishes.budget):
        return {"rounds": rounds}
    most = min(_MOST_OPEN_ROUNDS, _MOST_OPEN_JOBS // jobs_a_round)
    rounds[passes.TIME] = max(most, 50, *rounds.values())
    return {
        "rounds": rounds,
        "precision": wishes.precision,
        "budget": wishes.budget or DEFAULT_BUDGET_SECONDS,
        "fewest": max(stopping.FEWEST_BLOCKS, wishes.repeat, wishes.memory_repeat or 0),
    }


def _with_counters(case: Case, wishes: Wishes) -> Case:
    metrics = dict(case.metrics)
    if wishes.perf:
        metrics |= perf.metrics(case.driver == servers.DRIVER and "requests" in metrics)
    if wishes.syscalls:
        metrics |= syscalls.METRICS
    return replace(case, metrics=metrics)


def _checkpoints(blocks: list[Block]) -> list[str]:
    """The last block of each round after which the run may stop. Round 0 is the warm-up."""
    last = {block.jobs[0].spec["block"]: block.id for block in blocks}
    return list(last.values())[stopping.FEWEST_BLOCKS_ON_BUDGET : -1]


def schedule(
    cases: list[str], labels: list[str], rounds: dict[str, int], rng: random.Random
) -> list[Block]:
    """Each block runs one case once under every allocator, back to back in a fresh random order,
    so that drift in the machine falls on all of them alike."""
    blocks = [passes.block(case, passes.WARM_UP, 0, [BASELINE]) for case in cases]
    for number in range(1, max(rounds.values()) + 1):
        for name in (name for name, count in rounds.items() if number <= count):
            for case in rng.sample(cases, len(cases)):
                blocks.append(passes.block(case, name, number, rng.sample(labels, len(labels))))
    return blocks
