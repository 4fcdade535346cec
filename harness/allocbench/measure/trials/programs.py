"""How to build the programs of workloads/probes, which `protect` and `cve` share."""

from allocbench.base import paths
from allocbench.model.plan import Program

FOLDER = paths.DATA / "workloads" / "probes"
# What every trial is linked with.
RUNTIME = ("trial", "crowd")
# The compiler must not reason about allocator calls, nor add checks of its own.
FLAGS = ("-fno-builtin", "-U_FORTIFY_SOURCE", "-ldl")


def _program(names: tuple[str, ...], *flags: str) -> Program:
    return Program([paths.portable(FOLDER / f"{name}.c") for name in names], [*FLAGS, *flags])


def probe_program() -> Program:
    probes = ("frees", "space", "copies", "time", "metadata", "game")
    return _program((*RUNTIME, *probes, "attacker", "persistent_space", "persistent_time"))


def address_program() -> Program:
    return _program(("addresses",))


def observer_library() -> Program:
    return _program(("observer",), "-shared", "-fPIC", "-fexceptions")


def dice_library() -> Program:
    return _program(("dice",), "-shared", "-fPIC")
