"""Makes a digest of a benchmark's output, to compare with the baseline's."""

import hashlib
import itertools
import mmap
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from allocbench.execute import messages
from allocbench.execute.workbench import Result
from allocbench.model.cost import Output
from allocbench.model.samples import Failed, Status

_STREAMS = ("stdout", "stderr")
_PIECE_BYTES = 1 << 20
_MOST_SORTED_BYTES = 16 << 20


def without_notes(text: bytes) -> bytes:
    """Remove the notices that an allocator wrote into a stream."""
    return messages.NOTE.sub(b"", text)


def _pieces(path: Path, before: str, whole_lines: bool) -> Iterator[bytes]:
    """Yield a file up to the last occurrence of `before`, in pieces, as it can be gigabytes."""
    left = path.stat().st_size
    with path.open("rb") as file:
        if before and left:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                left = found if (found := data.rfind(before.encode())) >= 0 else left
        while left and (piece := file.read(min(left, _PIECE_BYTES))):
            piece += file.readline(left - len(piece)) if whole_lines else b""
            left -= len(piece)
            yield piece


def _lines(pieces: Iterable[bytes], output: Output) -> Iterator[list[bytes]]:
    for piece in pieces:
        lines: Iterable[bytes] = piece.splitlines(keepends=True)
        if output.keep:
            lines = filter(re.compile(output.keep.encode()).search, lines)
        if output.drop:
            lines = itertools.filterfalse(re.compile(output.drop.encode()).search, lines)
        yield list(lines)


def _in_any_order(batches: Iterable[list[bytes]]) -> Iterator[bytes]:
    """Yield the lines sorted or, if they are too many to hold, the sum of their hashes."""
    held: list[bytes] = []
    size = total = 0
    for lines in batches:
        held += lines
        size += sum(map(len, lines))
        if size > _MOST_SORTED_BYTES:
            total += sum(int.from_bytes(hashlib.sha256(line).digest()) for line in held)
            held.clear()
    yield str(total).encode() if total else b"".join(sorted(held))


def _content(path: Path, output: Output) -> Iterator[bytes]:
    """Yield the parts of a file that are compared. None of them is empty."""
    stream, filtered = output.source in _STREAMS, bool(output.keep or output.drop or output.sort)
    pieces: Iterable[bytes] = _pieces(path, output.before, whole_lines=stream or filtered)
    if stream:
        pieces = map(without_notes, pieces)
    if filtered:
        batches = _lines(pieces, output)
        pieces = _in_any_order(batches) if output.sort else map(b"".join, batches)
    return filter(None, pieces)


def digest(outputs: list[Output], results: list[Result], cwd: Path) -> str:
    """Return one hash over all the compared outputs, or "" if none is compared."""
    hashed = hashlib.sha256()
    for output in outputs:
        stream = output.source in _STREAMS
        if stream:
            files = [result.folder / output.source for result in results]
        else:
            files = sorted(path for path in cwd.glob(output.source) if path.is_file())
        empty = True
        for part in (part for path in files for part in _content(path, output)):
            empty = False
            if not output.compare:
                break
            hashed.update(part)
        if empty and output.keep:
            raise Failed(Status.NO_OUTPUT, f"no line of {output.source} matches '{output.keep}'")
        if empty and not stream:
            raise Failed(Status.NO_OUTPUT, f"{output.source} is missing or empty")
        hashed.update(b"\0")
    return hashed.hexdigest()[:16] if any(output.compare for output in outputs) else ""
