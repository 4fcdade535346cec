"""The layout measures: taking them from an allocator's addresses, and showing them."""

import math
import random
import statistics
from collections.abc import Iterator
from typing import Any

from allocbench.execute import trials
from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Workbench
from allocbench.kinds.protect import addresses
from allocbench.plan import Job, Sample
from allocbench.render.report import Cell, Table

_CHURNED, _MOST_GROWN, _GROWN_BYTES = 40_000, 20_000, 48 << 20
_FEWEST_GROWN = 200
_MIXED_SIZES, _MIXED = (24, 56, 100, 200, 400, 800, 1500, 3000), 16_000
_PATIENCE = 12  # these runs are far longer than a trial

# Each measure's heading and unit.
MEASURES = {
    "entropy": ("allocation entropy", "bits"),
    "reuse_delay": ("median reuse delay", "allocations"),
    "immediate_reuse": ("reused by the next allocation", "share"),
    "adjacency": ("consecutive blocks adjacent", "share"),
    "guard_density": ("inaccessible pages among blocks", "share"),
    "size_from_neighbours": (f"size guessed from neighbours (1 in {len(_MIXED_SIZES)})", "share"),
    "size_from_alignment": (f"size guessed from alignment (1 in {len(_MIXED_SIZES)})", "share"),
}
# The most that a trace can show. A measure that reaches its limit stands for that or more.
_LIMITS = {"entropy": 13.5, "reuse_delay": _CHURNED // 2}


class _Failed(Exception):
    def __init__(self, status: str, detail: str) -> None:
        self.sample: Sample = {"status": status, "detail": detail}


def _output(job: Job, bench: Workbench, process: int, *arguments: object) -> list[str]:
    seeds = trials.seeds(bench, job.allocator, f"{job.id}/{process}")
    command = Command(
        [str(bench.programs["addresses"]), *map(str, arguments)],
        overrides={variable: str(seed) for variable, seed in seeds.items()},
        timeout=trials.timeout(bench) * _PATIENCE,
    )
    with bench.folder() as folder:
        result = bench.run(command, job.allocator, folder)
        if failure := result.failure():
            raise _Failed(failure.status, failure.detail)
        return result.stdout.read_text().splitlines()


def _of_one_size(job: Job, bench: Workbench, process: int, size: int) -> dict[str, float]:
    churned = [int(line) for line in _output(job, bench, process, "churn", _CHURNED, size)]
    count = max(_FEWEST_GROWN, min(_MOST_GROWN, _GROWN_BYTES // size))
    *lines, last = _output(job, bench, process, "grow", count, size)
    grown = [int(line) for line in lines]
    pages, inaccessible = map(int, last.split()[1:])
    delays = addresses.reuse_delays(churned, size)
    # A short trace cannot show more bits than its length allows, so it counts only when it is
    # clearly below that.
    bits = [addresses.entropy(churned, size, reuses=True)]
    if 2 ** (growing := addresses.entropy(grown, size, reuses=False)) < count / 16:
        bits.append(growing)
    measured = {
        "entropy": min(*bits, _LIMITS["entropy"]),
        "reuse_delay": min(statistics.median(delays), _LIMITS["reuse_delay"]),
        "immediate_reuse": delays.count(1) / len(delays),
        "adjacency": addresses.adjacency(grown, size),
    }
    return measured | ({"guard_density": inaccessible / pages} if pages else {})


def _of_mixed_sizes(job: Job, bench: Workbench, process: int) -> dict[str, float]:
    # In a fixed rotation, a simple allocator's addresses would show the rotation's period.
    sizes = random.Random(process).choices(_MIXED_SIZES, k=_MIXED)
    trace = [int(line) for line in _output(job, bench, process, "mixed", _MIXED, *sizes)]
    return {
        "size_from_neighbours": addresses.size_from_neighbours(trace, sizes),
        "size_from_alignment": addresses.size_from_alignment(trace, sizes),
    }


def measure(job: Job, bench: Workbench) -> Sample:
    size = job.spec["size"]
    try:
        processes = [
            _of_one_size(job, bench, n, size) if size else _of_mixed_sizes(job, bench, n)
            for n in range(job.spec["trials"])
        ]
    except _Failed as failed:
        return failed.sample
    values = {name: [p[name] for p in processes if name in p] for name in MEASURES}
    found = {name: each for name, each in values.items() if each}
    metrics = {name: statistics.fmean(each) for name, each in found.items()}
    return {"status": "ok", "metrics": metrics, "per_process": found}


def rows(samples: list[Sample]) -> Iterator[dict[str, Any]]:
    for sample in samples:
        for name, values in sample.get("per_process", {}).items():
            yield {
                "measure": name,
                "size": sample["size"],
                "allocator": sample["allocator"],
                "unit": MEASURES[name][1],
                "value": sample["metrics"][name],
                "min": min(values),
                "max": max(values),
                "n": len(values),
            }


def _cell(sample: Sample | None, name: str) -> Cell:
    if sample and sample["status"] != "ok":
        return Cell("failed", tone="failed")
    value = sample["metrics"].get(name) if sample else None
    if value is None:
        return Cell("–", tone="muted")
    form = {"entropy": ".1f", "reuse_delay": ",.0f"}.get(name, ".1%")
    return Cell(f"{'≥' if value >= _LIMITS.get(name, math.inf) else ''}{value:{form}}")


def table(samples: list[Sample], labels: list[str]) -> Table:
    found = {(sample["size"], sample["allocator"]): sample for sample in samples}
    body = []
    for name, (heading, unit) in MEASURES.items():
        title = heading if unit == "share" else f"{heading} ({unit})"
        for size in dict.fromkeys(sample["size"] for sample in samples):
            if (size is None) == name.startswith("size_"):
                cells = [_cell(found.get((size, label)), name) for label in labels]
                body.append([Cell(title), Cell(f"{size:,}" if size else "mixed"), *cells])
    return Table("Heap layout", ["measure", "size", *labels], body, key_columns=2)
