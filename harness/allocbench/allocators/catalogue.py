"""The allocators known by name: the baseline and the plugins that we ship."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from allocbench.allocators import options
from allocbench.base import paths, toml
from allocbench.model.allocators import BASELINE

PLUGINS = paths.DATA / "allocators"
HEADERS = PLUGINS / "include"


@dataclass(frozen=True)
class Entry:
    name: str
    description: str
    origin: str  # system, reimplementation, original, example, packaged or foreign
    folder: Path | None = None  # a plugin's sources
    library: Path | None = None  # a library that someone else built
    paper: str = ""
    caveat: str = ""  # what every report must say about it
    limits: tuple[str, ...] = ()  # those that its design imposes
    drain_ms: int = 0  # how long it may take to act on a free
    declared: dict[str, options.Option] = field(default_factory=dict)
    presets: dict[str, options.Preset] = field(default_factory=dict)


def core_options() -> dict[str, options.Option]:
    return options.read(PLUGINS / "core" / "options.def")


def read_plugin(folder: Path) -> Entry:
    table = toml.read(folder / "allocator.toml")
    table.allow("name", "description", "origin", "paper", "caveat", "limits", "drain_ms")
    name = table.get("name", str)
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name in (BASELINE, "all"):
        raise table.error(
            "name", "use lower-case letters, digits and _, and neither 'glibc' nor 'all'"
        )
    declared = options.read(folder / "options.def") | core_options()
    return Entry(
        name=name,
        description=table.get("description", str),
        origin=table.choice("origin", ("reimplementation", "original", "example")),
        folder=folder,
        paper=table.get("paper", str, ""),
        caveat=table.get("caveat", str, ""),
        limits=tuple(table.items("limits", str)),
        drain_ms=table.count("drain_ms", 1) if "drain_ms" in table else 0,
        declared=declared,
        presets=options.read_presets(folder / "options.def", declared),
    )


def entries() -> dict[str, Entry]:
    found = [Entry(BASELINE, "The system's malloc, and the baseline of every ratio", "system")]
    found += [read_plugin(path.parent) for path in sorted(PLUGINS.glob("*/allocator.toml"))]
    return {entry.name: entry for entry in found}
