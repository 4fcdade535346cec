"""allocbench list allocators"""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from allocbench.allocators import catalogue, options, peers
from allocbench.base import host
from allocbench.render.report import Cell, Table


def _entries() -> list[catalogue.Entry]:
    packaged = [
        catalogue.Entry(peer.name, peer.description, "packaged", library=peer.find(host.arch()))
        for peer in peers.installed(host.arch()).values()
    ]
    return [*catalogue.entries().values(), *packaged]


def items() -> list[dict[str, Any]]:
    return [
        {
            "name": entry.name,
            "description": entry.description,
            "origin": entry.origin,
            "version": peers.version(entry.library) if entry.library else "",
            "paper": entry.paper,
            "limits": entry.limits,
            "options": [asdict(option) for option in entry.declared.values()],
            "presets": [asdict(preset) for preset in entry.presets.values()],
        }
        for entry in _entries()
    ]


def _options_table(title: str, declared: Iterable[options.Option]) -> Table:
    rows = [[Cell(o.name), Cell(o.default), Cell(o.range), Cell(o.meaning)] for o in declared]
    return Table(title, ["option", "default", "range", "meaning"], rows, text_columns=4)


def _presets_table(entries: Iterable[catalogue.Entry]) -> Table:
    rows = [
        [
            Cell(f"{entry.name}:{options.PRESET}={preset.name}"),
            Cell(preset.meaning),
            Cell(", ".join(f"{key}={value}" for key, value in preset.settings.items())),
        ]
        for entry in entries
        for preset in entry.presets.values()
    ]
    return Table("Presets", ["preset", "meaning", "sets"], rows, text_columns=3)


def tables(in_detail: bool) -> list[Table]:
    entries = _entries()
    rows = [[Cell(e.name), Cell(e.origin), Cell(e.description)] for e in entries]
    found = [Table("Allocators", ["name", "origin", "description"], rows, text_columns=3)]
    if any(entry.presets for entry in entries):
        found.append(_presets_table(entries))
    if in_detail:
        shared = catalogue.core_options()
        for entry in entries:
            if own := [o for o in entry.declared.values() if o.name not in shared]:
                found.append(_options_table(f"Options of {entry.name}", own))
        found.append(_options_table("Options of every plugin", shared.values()))
    return found
