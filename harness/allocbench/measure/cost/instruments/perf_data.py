"""Prepares a perf.data file, so that perf can unwind the stacks of programs started by exec.

perf keeps a process's old mappings after an exec, and takes a library's lowest mapping as its base.
Half the time that is the libc of the program before, and every stack then ends at its first frame
in libc. perf also tells files apart by the generation of their inode. So each exec gets a
generation of its own here, which nothing else reads. The layout is that of linux/perf_event.h.
"""

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path

_FILE = struct.Struct("=24x2Q2Q")  # the offset and size of the attributes, and of the records
_RECORD, _WORD = struct.Struct("=IHHI"), struct.Struct("=Q")  # type, flags, size and pid
_COMM, _MMAP2 = 3, 10
_BY_EXEC, _HAS_BUILD_ID = 1 << 13, 1 << 14
_SAMPLE_TYPE_AT, _GENERATION_AT = 24, 56
_AFTER_TIME = 1 << 6 | 1 << 7 | 1 << 9 | 1 << 16  # the words that may end a record after its time


def _events(data: mmap.mmap) -> Iterator[tuple[int, int, int, int]]:
    """Yield the time, type, pid and offset of each exec and each mapping."""
    attributes, _, offset, length = _FILE.unpack_from(data)
    (sample_type,) = _WORD.unpack_from(data, attributes + _SAMPLE_TYPE_AT)
    from_end = _WORD.size * (1 + (sample_type & _AFTER_TIME).bit_count())
    end = offset + length
    while offset + _RECORD.size <= end:
        kind, flags, size, pid = _RECORD.unpack_from(data, offset)
        if (kind == _COMM and flags & _BY_EXEC) or (kind == _MMAP2 and not flags & _HAS_BUILD_ID):
            yield _WORD.unpack_from(data, offset + size - from_end)[0], kind, pid, offset
        offset += size or length


def separate_execs(path: Path) -> None:
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        generations: dict[int, int] = {}  # by pid
        for time, kind, pid, offset in sorted(_events(data)):
            if kind == _COMM:
                generations[pid] = time
            elif pid in generations:
                _WORD.pack_into(data, offset + _GENERATION_AT, generations[pid])
