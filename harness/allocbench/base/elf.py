"""The few facts about a 64-bit little-endian ELF file that decide whether a preload can work."""

import mmap
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_MACHINES = {62: "x86_64", 183: "aarch64"}
_HEADER = struct.Struct("<6s10xHH12xQ14xHH")
_SECTION_TABLE = struct.Struct("<40xQ10xHH")
_SECTION = struct.Struct("<4xIQ8xQQI")
_SYMBOL = struct.Struct("<IBxH16x")
_ET_DYN, _PT_INTERP = 3, 3
_SHT_PROGBITS, _SHT_SYMTAB, _SHT_DYNSYM = 1, 2, 11
_SHF_ALLOC, _SHF_WRITE_OR_EXECUTE = 2, 5
_STB_WEAK = 2
_DAMAGE = (OSError, ValueError, IndexError, OverflowError, struct.error)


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


class _Section(NamedTuple):
    kind: int
    flags: int
    start: int
    size: int
    link: int


@contextmanager
def _sections(path: Path) -> Iterator[tuple[mmap.mmap, list[_Section]]]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        table, entry_size, count = _SECTION_TABLE.unpack_from(data)
        rows = (_SECTION.unpack_from(data, table + n * entry_size) for n in range(count))
        yield data, [_Section(*row) for row in rows]


@dataclass(frozen=True)
class Symbols:
    defined: frozenset[str]  # exported or not, though stripping leaves only the exported ones
    imported: frozenset[str]  # without weak imports, which the file can do without


def _offsets(strings: bytes, names: Collection[str]) -> dict[int, str]:
    """Return the places in a string table at which these names stand."""
    found = {}
    for name in names:
        at = -1
        while (at := strings.find(name.encode() + b"\0", at + 1)) >= 0:
            found[at] = name
    return found


def symbols(path: Path, names: Collection[str]) -> Symbols:
    """Return which of these names the file has. A file that cannot be read has none."""
    defined, imported = set(), set()
    with suppress(*_DAMAGE), _sections(path) as (data, sections):
        for table in (s for s in sections if s.kind in (_SHT_SYMTAB, _SHT_DYNSYM)):
            strings = sections[table.link]
            wanted = _offsets(data[strings.start : strings.start + strings.size], names)
            entries = data[table.start : table.start + table.size] if wanted else b""
            for at, info, section in _SYMBOL.iter_unpack(entries):
                if at in wanted and section:
                    defined.add(wanted[at])
                elif at in wanted and info >> 4 != _STB_WEAK:
                    imported.add(wanted[at])
    return Symbols(frozenset(defined), frozenset(imported))


def has_text(path: Path, text: bytes) -> bool:
    """Whether the file's read-only data holds this text."""
    with suppress(*_DAMAGE), _sections(path) as (data, sections):
        return any(
            data.find(text, s.start, s.start + s.size) >= 0
            for s in sections
            if s.kind == _SHT_PROGBITS
            and s.flags & (_SHF_ALLOC | _SHF_WRITE_OR_EXECUTE) == _SHF_ALLOC
        )
    return False
