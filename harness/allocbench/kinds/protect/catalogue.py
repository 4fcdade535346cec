"""What `protect` can measure, from workloads/probes/probes.toml."""

from dataclasses import dataclass

from allocbench.base import toml
from allocbench.build.probes import FOLDER

# The parts of a run. MODEL is the game on s2malloc as its paper's analysis assumes it.
PROBES, LAYOUT, GAME, MODEL, OUTSIDE = "probes", "layout", "game", "model", "mimalloc-bench"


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
