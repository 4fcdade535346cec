"""From the flags of `allocbench check` to a plan."""

from dataclasses import asdict, dataclass

from allocbench.allocators.specs import Allocator
from allocbench.base import target
from allocbench.base.errors import UserError, unknown
from allocbench.build import toolchain
from allocbench.kinds.check import contract
from allocbench.plan import Block, Job, Plan


@dataclass(frozen=True)
class Wishes:
    """The flags of `allocbench check` that are its own."""

    names: tuple[str, ...]
    thorough: bool
    timeout: float


def make_plan(wishes: Wishes, allocators: list[Allocator], arch: str, seed: int) -> Plan:
    known = contract.cases()
    for name in wishes.names:
        if name not in known:
            raise unknown("case", name, known)
    if wishes.names:
        cases = {name: case for name, case in known.items() if name in wishes.names}
    else:
        cases = {name: case for name, case in known.items() if wishes.thorough or not case.thorough}

    no_cxx = _why_no_cxx(arch)
    skipped = {name: no_cxx for name, case in cases.items() if case.cxx and no_cxx}
    if arch != target.arch():
        reason = "under emulation it would measure the emulator"
        skipped |= {name: reason for name, case in cases.items() if case.native}
    return Plan(
        kind="check",
        arch=arch,
        seed=seed,
        allocators=allocators,
        cases={name: asdict(case) for name, case in cases.items()},
        blocks=[
            Block(name, [Job(f"{name}/{a.label}", a.label, name) for a in allocators])
            for name in cases
        ],
        programs=contract.programs(any(c.cxx and n not in skipped for n, c in cases.items())),
        settings={
            "timeout": wishes.timeout,
            "skipped": skipped,
            "left_out": 0 if wishes.names else len(known) - len(cases),
        },
    )


@target.on_target
def _why_no_cxx(arch: str) -> str:
    try:
        toolchain.compiler(arch, cxx=True)
    except UserError as error:
        return str(error)
    return ""
