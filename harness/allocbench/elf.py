"""The few facts about a 64-bit little-endian ELF file that decide whether a preload can work."""

import struct
from dataclasses import dataclass
from pathlib import Path

_MACHINES = {62: "x86_64", 183: "aarch64"}
_HEADER = struct.Struct("<6s10xHH12xQ14xHH")
_ET_DYN, _PT_INTERP = 3, 3


@dataclass(frozen=True)
class Elf:
    arch: str
    shared: bool
    has_loader: bool


def inspect(path: Path) -> Elf | None:
    """Describe the file, or return None if it is not 64-bit little-endian ELF."""
    try:
        with path.open("rb") as file:
            magic, kind, machine, table, entry_size, count = _HEADER.unpack(file.read(_HEADER.size))
            if magic != b"\x7fELF\x02\x01":
                return None
            segments = []
            for index in range(count):
                file.seek(table + index * entry_size)
                segments.append(int.from_bytes(file.read(4), "little"))
    except (OSError, ValueError, struct.error):
        return None
    return Elf(_MACHINES.get(machine, "another machine"), kind == _ET_DYN, _PT_INTERP in segments)
