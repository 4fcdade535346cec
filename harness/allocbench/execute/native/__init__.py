"""Builds the harness's own C programs, whose sources are in this folder."""

from pathlib import Path

from allocbench.base import host
from allocbench.build.programs import build_program
from allocbench.model.plan import Program


def program(*names: str, flags: tuple[str, ...] = ()) -> Program:
    return Program([str(Path(__file__).resolve().with_name(name)) for name in names], list(flags))


def build_launcher() -> Path:
    memory = ("shmem.c", "footprint.c", "tracer.c", "poller.c")
    launcher = program("launch.c", "proc.c", *memory, "members.c", "turns.c", "screen.c")
    return build_program("allocbench-launch", launcher, host.arch())


def build_repeater(arch: str) -> Path:
    return build_program("allocbench-repeat", program("repeat.c"), arch)


def build_witness(arch: str) -> Path:
    sources = ("witness.c", "witness_children.c", "witness_libraries.c")
    witness = program(*sources, flags=("-shared", "-fPIC", "-Wl,--as-needed", "-ldl"))
    return build_program("libwitness.so", witness, arch)


def build_rough_census(arch: str) -> Path:
    census = program("census.c", flags=("-shared", "-fPIC", "-DROUGH"))
    return build_program("librough-census.so", census, arch)


def build_idler(arch: str) -> Path:
    """Build a program that does nothing, with which to try out the launcher or a library."""
    return build_program("idle", program("idle.c"), arch)
