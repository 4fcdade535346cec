"""From the flags of `allocbench check` to a plan."""

from dataclasses import dataclass

from allocbench.base import target
from allocbench.base.errors import unknown
from allocbench.build import toolchain
from allocbench.measure.check import contract
from allocbench.model.allocators import Allocator
from allocbench.model.check import CheckPlan, CheckSettings, CheckSpec
from allocbench.model.plan import Block, Job, Kind, Plan


@dataclass(frozen=True)
class CheckOptions:
    """The flags that only `allocbench check` has."""

    names: tuple[str, ...]
    thorough: bool
    timeout: float


def make_plan(
    options: CheckOptions, allocators: list[Allocator], arch: str, seed: int
) -> CheckPlan:
    known = contract.cases()
    for name in options.names:
        if name not in known:
            raise unknown("case", name, known)
    if options.names:
        cases = {name: case for name, case in known.items() if name in options.names}
    else:
        cases = {
            name: case for name, case in known.items() if options.thorough or not case.thorough
        }

    no_cxx = toolchain.why_no_cxx(arch)
    skipped = {name: no_cxx for name, case in cases.items() if case.cxx and no_cxx}
    if arch != target.arch():
        reason = "under emulation it would measure the emulator"
        skipped |= {name: reason for name, case in cases.items() if case.native}
    return Plan(
        kind=Kind.CHECK,
        arch=arch,
        seed=seed,
        allocators=allocators,
        cases=cases,
        blocks=[
            Block(name, [Job(f"{name}/{a.label}", a.label, name, CheckSpec()) for a in allocators])
            for name in cases
        ],
        programs=contract.programs(any(c.cxx and n not in skipped for n, c in cases.items())),
        settings=CheckSettings(
            timeout=options.timeout,
            skipped=skipped,
            left_out=0 if options.names else len(known) - len(cases),
        ),
    )
