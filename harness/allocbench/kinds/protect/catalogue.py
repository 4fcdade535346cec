"""What `protect` can measure, from workloads/probes, and the programs that do it."""

from dataclasses import dataclass

from allocbench import paths
from allocbench.build.programs import Program
from allocbench.manifests import toml

FOLDER = paths.DATA / "workloads" / "probes"

# The parts of a run. MODEL is the game on s2malloc as its paper's analysis assumes it.
PROBES, LAYOUT, GAME, MODEL, OUTSIDE = "probes", "layout", "game", "model", "mimalloc-bench"

# The compiler must not reason about allocator calls, nor add checks of its own.
FLAGS = ("-fno-builtin", "-U_FORTIFY_SOURCE", "-ldl")
_PROBE_SOURCES = ("trial", "crowd", "frees", "space", "time", "metadata", "game")


@dataclass(frozen=True)
class Case:
    part: str
    group: str  # a probe's bug class; otherwise the part
    about: str
    probe: str = ""  # its name in the probe program
    sprays: bool = False
    model: str = ""  # the strategy of `allocbench.s2model` that a game corresponds to


def cases() -> dict[str, Case]:
    manifest = toml.read(FOLDER / "probes.toml").allow("classes", "games")
    found = {
        name: Case(PROBES, bug_class, table.get(name, str), name)
        for bug_class, table in manifest.tables("classes").items()
        for name in table.data
    }
    found[LAYOUT] = Case(LAYOUT, LAYOUT, "entropy, reuse delay, adjacency, guards and size leaks")
    for name, table in manifest.tables("games").items():
        table.allow("probe", "about", "sprays", "model")
        found[name] = Case(
            GAME,
            GAME,
            table.get("about", str),
            table.get("probe", str),
            table.get("sprays", bool, False),
            table.get("model", str, ""),
        )
    return found


def _program(names: tuple[str, ...], *flags: str) -> Program:
    sources = [paths.portable(FOLDER / f"{name}.c") for name in names]
    return Program(sources, [*FLAGS, *flags])


def probe_program() -> Program:
    return _program(_PROBE_SOURCES)


def address_program() -> Program:
    return _program(("addresses",))


def observer_library() -> Program:
    return _program(("observer",), "-shared", "-fPIC", "-fexceptions")
