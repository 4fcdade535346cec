"""Reads a benchmark's output: a digest to compare with the baseline's, and figures."""

import hashlib
import math
import mmap
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from allocbench.execute import messages
from allocbench.execute.launcher import tail
from allocbench.execute.workbench import Result
from allocbench.model.cost import SCORE, Metric, Output
from allocbench.model.samples import Failed, Status

_STREAMS = ("stdout", "stderr")
_SEARCHED_BYTES = 1 << 20


def without_notes(text: bytes) -> bytes:
    """Remove the notices that an allocator wrote into a stream."""
    return messages.NOTE.sub(b"", text)


def _content(path: Path, output: Output) -> Iterator[bytes]:
    """Yield the parts of a file that are compared. The file is mapped, as it can be gigabytes."""
    if path.stat().st_size == 0:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        end = data.rfind(output.before.encode()) if output.before else -1
        end = len(data) if end < 0 else end
        noted = output.source in _STREAMS and data.find(b"allocbench: ") >= 0
        if not (noted or output.keep or output.drop or output.sort):
            yield from (data[n : min(n + (1 << 20), end)] for n in range(0, end, 1 << 20))
            return
        text = data[:end]
    lines: Iterable[bytes] = (without_notes(text) if noted else text).splitlines(True)
    if output.keep:
        lines = filter(re.compile(output.keep.encode()).search, lines)
    if output.drop:
        unwanted = re.compile(output.drop.encode())
        lines = (line for line in lines if not unwanted.search(line))
    yield from sorted(lines) if output.sort else lines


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


def text_of(results: list[Result]) -> str:
    """Return the last MiB of each of the commands' streams, which is where patterns look."""
    text = "\n".join(tail(path, _SEARCHED_BYTES) for r in results for path in (r.stderr, r.stdout))
    return text.replace("\r", "\n")


def _number(figure: str) -> float:
    try:
        return float(re.sub(r",(?=\d{3}(?!\d))", "", figure))
    except ValueError:
        return math.nan


def total(pattern: str, text: str) -> float:
    """Add up the pattern's groups over all its matches. Without a group, count the matches."""
    matches = list(re.finditer(pattern, text, re.MULTILINE)) if pattern else []
    parts = [part for match in matches for part in match.groups() or ["1"] if part]
    for part in parts:
        if not math.isfinite(_number(part)):
            raise Failed(Status.NO_SCORE, f"'{pattern}' found '{part[:40]}', which is not a count")
    return sum(map(_number, parts))


def figures(metrics: dict[str, Metric], results: list[Result]) -> dict[str, float]:
    """Read each metric from its pattern's last match: from the first group, if there is one."""
    wanted = {name: metric for name, metric in metrics.items() if metric.pattern}
    if not wanted:
        return {}
    text = text_of(results)
    found = {}
    for name, metric in wanted.items():
        matches = list(re.finditer(metric.pattern, text, re.MULTILINE))
        if not matches:
            raise Failed(Status.NO_SCORE, f"nothing in the output matches '{metric.pattern}'")
        figure = matches[-1][1 if matches[-1].re.groups else 0] or ""
        found[name] = _number(figure)
        if not math.isfinite(found[name]) or (name == SCORE and found[name] <= 0):
            raise Failed(Status.NO_SCORE, f"'{figure[:40]}' cannot be the {name}")
    return found
