"""Makes the plans of `allocbench run` and `allocbench profile` from their flags."""

import random
from dataclasses import dataclass, replace

from allocbench.base import target
from allocbench.base.errors import UserError
from allocbench.measure.cost import stopping
from allocbench.measure.cost.instruments import census, perf, syscalls
from allocbench.measure.cost.suites import selecting
from allocbench.measure.cost.suites.selection import Selection
from allocbench.model.allocators import BASELINE, Allocator
from allocbench.model.cost import (
    CONTROL,
    BenchmarkCase,
    CostPlan,
    CostSettings,
    CostSpec,
    Driver,
    Pass,
    Timing,
)
from allocbench.model.plan import Block, Job, Kind, Plan

DEFAULT_MEMORY_REPEAT = 3
DEFAULT_BUDGET_SECONDS = 600
MOST_JOBS = 1_000_000
# A run that stops by itself is planned up to the lower of these, but for at least 50 rounds.
_MOST_OPEN_ROUNDS, _MOST_OPEN_JOBS = 1000, 20_000


@dataclass(frozen=True, kw_only=True)
class RunOptions(selecting.WorkloadOptions):
    """The flags that `allocbench run` has besides those that choose the workload."""

    repeat: int
    memory_repeat: int | None
    precision: float | None
    budget: float | None
    control: bool
    perf: bool
    syscalls: bool
    timing: Timing = Timing.AUTO


@dataclass(frozen=True, kw_only=True)
class ProfileOptions(selecting.WorkloadOptions):
    repeat: int


def run_plan(options: RunOptions, allocators: list[Allocator], arch: str, seed: int) -> CostPlan:
    selection = selecting.select(options, arch)
    if (options.perf or options.syscalls) and arch != target.arch():
        raise UserError("--perf and --syscalls would count the emulator; run on that architecture")
    if options.perf and not target.which("perf"):
        raise UserError("--perf needs perf; install the package linux-perf")
    if options.control:
        if any(allocator.label == CONTROL for allocator in allocators):
            raise UserError(f"--control takes the label '{CONTROL}'; give yours another")
        allocators = [allocators[0], replace(allocators[0], label=CONTROL), *allocators[1:]]
    cases = {case.key: _with_counters(case, options) for case in selection.cases}
    jobs_a_round = len(cases) * len(allocators)
    settings = _settings(options, jobs_a_round)
    if sum(settings.rounds.values()) * jobs_a_round > MOST_JOBS:
        raise UserError(f"that would be more than {MOST_JOBS:,} samples; lower --repeat")
    labels = [allocator.label for allocator in allocators]
    blocks = schedule(list(cases), labels, settings.rounds, random.Random(seed))
    plan = _plan(Kind.RUN, replace(selection, cases=list(cases.values())), allocators, arch, seed)
    return replace(
        plan,
        blocks=blocks,
        settings=settings,
        capabilities=["PERFMON"] if options.perf else [],
        checkpoints=_checkpoints(blocks) if settings.budget else [],
    )


def profile_plan(
    options: ProfileOptions, allocators: list[Allocator], arch: str, seed: int
) -> CostPlan:
    selection, native = selecting.select(options, arch), arch == target.arch()
    selection.programs[census.LIBRARY] = census.program()
    plan = _plan(Kind.PROFILE, selection, allocators, arch, seed)
    cases, labels = list(plan.cases), plan.labels
    if options.repeat * len(cases) * len(labels) > MOST_JOBS:
        raise UserError(f"that would be more than {MOST_JOBS:,} samples; lower --repeat")
    blocks = [_block(case, Pass.CENSUS, 1, [BASELINE]) for case in cases]
    if native and len(labels) > 1:  # a difference is only explained once it has been measured
        rounds = {Pass.MEMORY: 1, Pass.TIME: options.repeat}
        plan = replace(plan, settings=CostSettings(rounds, timing=Timing.AUTO))
        blocks += schedule(cases, labels, rounds, random.Random(seed))
    else:  # the census has warmed up for this run, which gives the rate of calls
        blocks += [_block(case, Pass.TIME, 1, [BASELINE]) for case in cases]
    if native:
        blocks += [_block(case, Pass.SAMPLED, 1, labels) for case in cases]
    else:
        plan.notes.append("Emulated, so rates are mostly the emulator's, and nothing is sampled.")
    return replace(plan, blocks=blocks, capabilities=["PERFMON"])


def _plan(
    kind: Kind, selection: Selection, allocators: list[Allocator], arch: str, seed: int
) -> CostPlan:
    """Return a plan that has the selected cases and what they need, but no blocks yet."""
    return Plan(
        kind=kind,
        arch=arch,
        seed=seed,
        allocators=allocators,
        cases={case.key: case for case in selection.cases},
        blocks=[],
        settings=CostSettings(),
        programs=selection.programs,
        files=list(dict.fromkeys(selection.files)),
        notes=selection.notes,
        needs=list(dict.fromkeys(selection.needs)),
    )


def _settings(options: RunOptions, jobs_a_round: int) -> CostSettings:
    rounds = {
        Pass.MEMORY: options.memory_repeat or min(options.repeat, DEFAULT_MEMORY_REPEAT),
        Pass.TIME: options.repeat,
    }
    if options.perf:
        rounds[Pass.PERF] = options.repeat
    if options.syscalls:
        rounds[Pass.SYSCALLS] = 1
    if not (options.precision or options.budget):
        return CostSettings(rounds, control=options.control, timing=options.timing)
    most = min(_MOST_OPEN_ROUNDS, _MOST_OPEN_JOBS // jobs_a_round)
    rounds[Pass.TIME] = max(most, 50, *rounds.values())
    return CostSettings(
        rounds,
        precision=options.precision,
        budget=options.budget or DEFAULT_BUDGET_SECONDS,
        fewest=max(stopping.FEWEST_BLOCKS, options.repeat, options.memory_repeat or 0),
        control=options.control,
        timing=options.timing,
    )


def _with_counters(case: BenchmarkCase, options: RunOptions) -> BenchmarkCase:
    metrics = dict(case.metrics)
    if options.perf:
        metrics |= perf.metrics(case.driver is Driver.SERVER and "requests" in metrics)
    if options.syscalls:
        metrics |= syscalls.METRICS
    return replace(case, metrics=metrics)


def _checkpoints(blocks: list[Block[CostSpec]]) -> list[str]:
    """Return the last block of each round after which the run may stop. Round 0 is the warm-up."""
    last = {block.jobs[0].spec.block: block.id for block in blocks}
    return list(last.values())[stopping.FEWEST_BLOCKS_ON_BUDGET : -1]


def _block(case: str, pass_: Pass, number: int, order: list[str]) -> Block[CostSpec]:
    name, spec = f"{case}/{pass_}-{number}", CostSpec(pass_, number)
    return Block(name, [Job(f"{name}/{label}", label, case, spec) for label in order])


def schedule(
    cases: list[str], labels: list[str], rounds: dict[Pass, int], rng: random.Random
) -> list[Block[CostSpec]]:
    """Lay out the blocks. Each runs one case once under every allocator.

    The allocators run back to back in a fresh random order, so that drift in the machine falls on
    all of them alike.
    """
    blocks = [_block(case, Pass.WARM_UP, 0, [BASELINE]) for case in cases]
    for number in range(1, max(rounds.values()) + 1):
        for name in (name for name, count in rounds.items() if number <= count):
            for case in rng.sample(cases, len(cases)):
                blocks.append(_block(case, name, number, rng.sample(labels, len(labels))))
    return blocks
