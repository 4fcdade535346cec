"""What `protect` can measure, from workloads/probes/probes.toml."""

from allocbench.base import toml
from allocbench.measure.trials import programs
from allocbench.model.protect import Part, ProbeCase


def cases() -> dict[str, ProbeCase]:
    manifest = toml.read(programs.FOLDER / "probes.toml").allow("classes", "games")
    found = {
        name: ProbeCase(Part.PROBES, bug_class, table.get(name, str), name)
        for bug_class, table in manifest.tables("classes").items()
        for name in table.data
    }
    found["layout"] = ProbeCase(
        Part.LAYOUT, "layout", "entropy, reuse delay, adjacency, guards and size leaks"
    )
    for name, table in manifest.tables("games").items():
        table.allow("probe", "about", "sprays", "model")
        found[name] = ProbeCase(
            Part.GAME,
            "game",
            table.get("about", str),
            table.get("probe", str),
            table.get("sprays", bool, False),
            table.get("model", str, ""),
        )
    return found
