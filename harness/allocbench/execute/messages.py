"""Reads what our allocators say: notes and misuse reports on stderr, and counters in a file."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

NOTE = re.compile(rb"allocbench: [\w-]+: note: (.*)\n?")
_MISUSE = re.compile(r"allocbench: [\w-]+: (?!note: ).+ at 0x[0-9a-f]+")
_GAVE_UP = re.compile(r"allocbench: [\w-]+: error: ")
_MOST_NOTES = 10
_MOST_POINTS = 512


def notes(stderr: Path) -> list[str]:
    found: dict[str, None] = {}
    with stderr.open("rb") as lines:
        for line in lines:
            if len(found) < _MOST_NOTES and (note := NOTE.search(line)):
                found[note[1].decode(errors="replace")] = None
    return list(found)


def misuse(stderr_text: str) -> str:
    """Return the allocator's report of heap misuse, or "" if it made none."""
    found = _MISUSE.search(stderr_text)
    return found[0] if found else ""


def gave_up(stderr_text: str) -> bool:
    """Whether the allocator ended the process for a reason of its own, such as a lack of memory."""
    return bool(_GAVE_UP.search(stderr_text))


@dataclass
class Counters:
    totals: dict[str, float] = field(default_factory=dict)  # at exit, summed over processes
    series: dict[str, list[tuple[float, int, float]]] = field(default_factory=dict)  # s, pid, value


def counters(path: Path, start_ns: int) -> Counters:
    if not path.exists():
        return Counters()
    totals: Counter[str] = Counter()
    series = defaultdict(list)
    for line in path.read_bytes().splitlines():
        try:
            record = json.loads(line)
            if record["final"]:
                totals.update(record["counters"])
                continue
            seconds = round((record["time_ns"] - start_ns) / 1e9, 4)
            for name, value in record["counters"].items():
                series[name].append((seconds, record["pid"], value))
        except (ValueError, KeyError, TypeError):
            continue  # a process was killed in the middle of its line
    thinned = {name: p[:: len(p) // _MOST_POINTS + 1] for name, p in series.items()}
    return Counters(dict(totals), thinned)
