"""What `protect` can measure, from workloads/probes/probes.toml."""

from dataclasses import replace

from allocbench.base import toml
from allocbench.measure.trials import programs
from allocbench.model.protect import Part, ProbeCase


def cases() -> dict[str, ProbeCase]:
    manifest = toml.read(programs.FOLDER / "probes.toml")
    manifest.allow("decided_at_once", "classes", "attackers", "games")
    found = {
        name: ProbeCase(Part.PROBES, bug_class, table.get(name, str), name)
        for bug_class, table in manifest.tables("classes").items()
        for name in table.data
    }
    probes, attackers = dict(found), manifest.tables("attackers")
    for bug_class in manifest.tables("classes"):
        if bug_class in manifest.items("decided_at_once", str):
            found |= {
                f"persistent_{name}": replace(case, part=Part.PERSISTENT)
                for name, case in probes.items()
                if case.group == bug_class
            }
        else:
            table = attackers[bug_class]
            found |= {
                name: ProbeCase(Part.PERSISTENT, bug_class, table.get(name, str), name)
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
