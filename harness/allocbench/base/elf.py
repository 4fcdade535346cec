"""The few facts about a 64-bit little-endian ELF file that decide whether a preload can work."""

import functools
import mmap
import struct
from dataclasses import dataclass
from pathlib import Path

_MACHINES = {62: "x86_64", 183: "aarch64"}
_HEADER = struct.Struct("<6s10xHH12xQ14xHH")
_SECTION_TABLE = struct.Struct("<40xQ10xHH")
_SECTION = struct.Struct("<4xI16xQQI")
_SYMBOL = struct.Struct("<I2xH16x")
_ET_DYN, _PT_INTERP, _SHT_SYMTAB = 3, 3, 2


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


@functools.lru_cache(maxsize=1024)
def defines(path: str, function: str) -> bool:
    """Whether the full symbol table shows a definition, exported or not. False if stripped."""
    name = function.encode() + b"\0"
    try:
        with Path(path).open("rb") as f, mmap.mmap(f.fileno(), 0, access=mmap.ACCESS_READ) as data:
            table, entry_size, count = _SECTION_TABLE.unpack_from(data)
            sections = [_SECTION.unpack_from(data, table + n * entry_size) for n in range(count)]
            for kind, start, size, link in sections:
                if kind == _SHT_SYMTAB:
                    _, names_start, names_size, _ = sections[link]
                    names = data[names_start : names_start + names_size]
                    symbols = _SYMBOL.iter_unpack(data[start : start + size])
                    return any(section and names.startswith(name, at) for at, section in symbols)
    except (OSError, ValueError, IndexError, struct.error):
        pass
    return False
