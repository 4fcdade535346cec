"""From the flags of `allocbench profile` to a plan."""

from dataclasses import asdict

from allocbench.allocators.catalogue import BASELINE
from allocbench.allocators.specs import Allocator
from allocbench.base import target
from allocbench.kinds.run import passes, selecting
from allocbench.kinds.run.instruments import census
from allocbench.plan import Plan


def make_plan(
    wishes: selecting.Workload, allocators: list[Allocator], arch: str, seed: int
) -> Plan:
    selection = selecting.select(wishes, arch)
    # The census comes first, and so is the warm-up of the run that gives its rate.
    who = {passes.CENSUS: [BASELINE], passes.TIME: [BASELINE]}
    if arch == target.arch():
        who[passes.SAMPLED] = [allocator.label for allocator in allocators]
    else:
        selection.notes.append(
            "Emulated, so rates are mostly the emulator's, and nothing is sampled."
        )
    return Plan(
        kind="profile",
        arch=arch,
        seed=seed,
        allocators=allocators,
        cases={case.key: asdict(case) for case in selection.cases},
        blocks=[
            passes.block(case.key, name, 1, labels)
            for case in selection.cases
            for name, labels in who.items()
        ],
        programs=selection.programs | {census.LIBRARY: census.program()},
        files=list(dict.fromkeys(selection.files)),
        notes=selection.notes,
        needs=list(dict.fromkeys(selection.needs)),
        capabilities=["PERFMON"],
    )
