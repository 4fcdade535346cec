"""Hardware and kernel counters, from perf stat."""

import re
from collections import defaultdict
from pathlib import Path

from allocbench.measure.cost.instruments.perf_tool import PerfTool
from allocbench.model.cost import Metric

_EVENTS = {
    "cycles": "perf.cycles",
    "instructions": "perf.instructions",
    "cache-misses": "perf.cache_misses",
    "dTLB-load-misses": "perf.dtlb_misses",
    "page-faults": "perf.page_faults",
    "context-switches": "perf.context_switches",
}
_EVENT = re.compile(rf"(?:\w+/)?({'|'.join(_EVENTS)})[:/]*(\w*)/?")
_USER_ONLY = (
    "perf could count in user mode only, and so not context switches; for the kernel's part, set "
    "kernel.perf_event_paranoid to 1"
)


def metrics(per_request: bool) -> dict[str, Metric]:
    unit = "per request" if per_request else ""
    return {name: Metric(unit, "lower", group="perf counters") for name in _EVENTS.values()}


def parse(text: str) -> tuple[dict[str, float], bool]:
    """Return the counts that `perf stat -x ';'` printed, and whether they cover user mode only."""
    parts, user_only = defaultdict(list), False
    for fields in (line.replace(",", ".").split(";") for line in text.splitlines()):
        event = _EVENT.fullmatch(fields[2]) if len(fields) > 4 else None
        if not event or not fields[0][:1].isdecimal():  # <not supported> or <not counted>
            continue
        user_only |= event[2] == "u"
        # A switch happens in the kernel, so a count in user mode is always 0.
        if (event[1], event[2]) != ("context-switches", "u"):
            parts[_EVENTS[event[1]]].append((float(fields[0]), float(fields[4]) / 100))
    # A hybrid CPU has a line for each kind of core, each scaled up as if it had run throughout.
    counts = {
        name: sum(count * share for count, share in lines) / (sum(share for _, share in lines) or 1)
        for name, lines in parts.items()
    }
    return counts, user_only


class PerfStat(PerfTool):
    arguments = ("stat", "-x", ";", "-e", ",".join(_EVENTS))

    def read_files(self, files: list[Path], figures: dict[str, float]) -> None:
        parsed = [parse(path.read_text()) for path in files]
        requests = figures["requests"] if "cpu_per_request" in figures else 1
        totals = {
            name: sum(counts[name] for counts, _ in parsed) / requests
            for name in _EVENTS.values()
            if all(name in counts for counts, _ in parsed)
        }
        self.sample.metrics = totals
        if any(user_only for _, user_only in parsed):
            self.sample.unavailable = _USER_ONLY
        elif missing := [event for event, name in _EVENTS.items() if name not in totals]:
            self.sample.unavailable = f"this machine has no counter for {', '.join(missing)}"
