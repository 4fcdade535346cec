"""The report of a profile."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from allocbench.allocators.catalogue import BASELINE
from allocbench.kinds.run import judging, passes
from allocbench.kinds.run.instruments.census import CALLS
from allocbench.kinds.run.summary import PENDING
from allocbench.kinds.run.tables import case_names, number
from allocbench.plan import Sample
from allocbench.render.report import Cell, Figure, Report, Table
from allocbench.render.text import printable
from allocbench.store import Run
from allocbench.suites.model import SCORE, Case

if TYPE_CHECKING:
    import matplotlib.figure

_LARGE = 128 << 10  # glibc's first threshold for mmap
_FEWEST_SAMPLES = 100
_UNITS = {"rate": "1/s", "bytes": "B", "mean_size": "B", "allocator_share": "%"}
_COLUMNS = ("suite", "benchmark", "size", "threads", "params", "allocator", "metric", "unit")


def _size(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, 3)
    return f"{size >> 10 * power} {('B', 'KiB', 'MiB', 'GiB')[power]}"


class _Profile:
    def __init__(self, run: Run) -> None:
        self.cases = {key: Case.from_json(case) for key, case in run.plan.cases.items()}
        self.names = case_names(self.cases)
        self.labels = [allocator.label for allocator in run.plan.allocators]
        self.samples = judging.samples(run)
        self._by_job = {(s["case"], s["pass"], s["allocator"]): s for s in self.samples}
        self._planned = {job.spec["pass"] for job in run.plan.jobs.values()}

    def sample(self, key: str, name: str, label: str = BASELINE) -> Sample:
        absent = {"status": PENDING if name in self._planned else "unavailable"}
        sample = self._by_job.get((key, name, label), absent)
        return (
            sample if "metrics" in sample or sample["status"] != "ok" else {"status": "unavailable"}
        )

    def sizes(self, key: str) -> dict[int, int]:
        census = self.sample(key, passes.CENSUS)
        return dict(census["sizes"]) if census["status"] == "ok" else {}

    def counts(self, key: str) -> dict[str, float]:
        census, timed = self.sample(key, passes.CENSUS), self.sample(key, passes.TIME)
        if census["status"] != "ok":
            return {}
        counts: dict[str, float] = dict(census["metrics"])
        counts["large"] = sum(n for size, n in self.sizes(key).items() if size > _LARGE)
        if counts["allocations"]:
            counts["mean_size"] = counts["bytes"] / counts["allocations"]
        # What a scored benchmark does depends on its speed, so only its own run's time fits.
        if SCORE in self.cases[key].metrics:
            counts["rate"] = counts["allocations"] / census["seconds"]
        elif timed["status"] == "ok":
            counts["rate"] = counts["allocations"] / timed["metrics"]["time"]
        return counts

    def share(self, key: str, label: str) -> tuple[str, dict[str, float]]:
        sampled = self.sample(key, passes.SAMPLED, label)
        if sampled["status"] != "ok":
            return sampled["status"], {}
        found = dict(sampled["metrics"])
        if found["samples"] < _FEWEST_SAMPLES:
            return "too-short", found
        return "ok", found | {
            "allocator_share": 100 * found["allocator_samples"] / found["samples"]
        }


def _absent(status: str) -> Cell:
    return Cell(
        status, tone="muted" if status in (PENDING, "unavailable", "too-short") else "failed"
    )


def _calls_table(profile: _Profile) -> Table:
    whole = {"allocations": "allocations", "per second": "rate", "mean bytes": "mean_size"}
    whole |= {f"over {_size(_LARGE)}": "large"} | {name: f"calls.{name}" for name in CALLS}
    table = Table(f"Allocations, under {BASELINE}", ["benchmark", *whole], [])
    for key, name in profile.names.items():
        counts = profile.counts(key)
        cells = [Cell(f"{counts[m]:,.0f}" if m in counts else "") for m in whole.values()]
        if not counts:
            cells[0] = _absent(profile.sample(key, passes.CENSUS)["status"])
        table.rows.append([Cell(name), *cells])
    return table


def _shares(profile: _Profile) -> tuple[list[int], dict[str, list[float]]]:
    """The buckets in use, and each case's percentage of allocations in them."""
    sizes = {name: found for key, name in profile.names.items() if (found := profile.sizes(key))}
    buckets = sorted({size for found in sizes.values() for size in found})
    return buckets, {
        name: [100 * found.get(size, 0) / sum(found.values()) for size in buckets]
        for name, found in sizes.items()
    }


def _sizes_table(profile: _Profile) -> Table:
    def cell(percent: float) -> Cell:
        return Cell(f"{percent:.1f}%" if percent >= 0.05 else "<0.1%" if percent else "")

    buckets, shares = _shares(profile)
    rows = [
        [Cell(_size(size)), *(cell(column[index]) for column in shares.values())]
        for index, size in enumerate(buckets)
    ]
    return Table("Share of allocations by size", ["up to", *shares], rows)


def _time_table(profile: _Profile) -> Table:
    def cell(status: str, found: dict[str, float]) -> Cell:
        if status != "ok":
            return _absent(status)
        return Cell(f"{number(found['allocator_share'])}%", f"of {found['samples']:,}")

    rows = [
        [Cell(name), *(cell(*profile.share(key, label)) for label in profile.labels)]
        for key, name in profile.names.items()
    ]
    return Table("User-mode samples inside the allocator", ["benchmark", *profile.labels], rows)


def _rows(profile: _Profile) -> Iterator[tuple[Any, ...]]:
    for key, case in profile.cases.items():
        counts = {"allocations": None, **profile.counts(key)}
        counts |= {f"size.{size}": count for size, count in profile.sizes(key).items()}
        groups = [(BASELINE, profile.sample(key, passes.CENSUS)["status"], counts)]
        for label in profile.labels:
            status, found = profile.share(key, label)
            groups.append((label, status, {"allocator_share": None, **found}))
        for label, status, values in groups:
            for metric, value in values.items():
                unit = _UNITS.get(metric, "")
                yield (*case.identity.values(), label, metric, unit, value, status)


def _notes(profile: _Profile, run: Run) -> list[str]:
    notes = []
    for sample in profile.samples:
        if sample["status"] != "ok":
            where = f" See {run.folder / sample['log']}" if "log" in sample else ""
            notes.append(
                f"{sample['allocator']} failed on {profile.names[sample['case']]} "
                f"({sample['status']}): {sample.get('detail', '').rstrip('.')}.{where}"
            )
        elif "unavailable" in sample:
            notes.append(f"Unavailable: {sample['unavailable']}.")
    if any(profile.share(k, a)[0] == "too-short" for k in profile.cases for a in profile.labels):
        notes.append(
            f"too-short is a run with under {_FEWEST_SAMPLES} samples; use a larger input."
        )
    notes.append(
        "Samples cover the allocator's own code, not the kernel's or libc's work on its behalf; "
        "`allocbench run` measures the whole cost."
    )
    return list(dict.fromkeys(notes))


def _figures(profile: _Profile) -> list[Figure]:
    buckets, shares = _shares(profile)
    if not shares:
        return []

    def draw(canvas: matplotlib.figure.Figure) -> None:
        axes = canvas.add_subplot()
        image = axes.imshow(list(shares.values()), cmap="Blues", vmin=0, aspect="auto")
        axes.set_xticks(range(len(buckets)), map(_size, buckets), rotation=45, ha="right")
        axes.set_yticks(range(len(shares)), map(printable, shares))
        axes.set_xlabel("Requested size, up to")
        canvas.colorbar(image, label="% of allocations")

    return [Figure("sizes", (8, 1.8 + 0.28 * len(shares)), draw)]


def report(run: Run) -> Report:
    import pandas as pd  # not before now: a machine that only performs jobs never needs it

    profile = _Profile(run)
    suites = " + ".join(dict.fromkeys(case.suite for case in profile.cases.values()))
    frame = pd.DataFrame(_rows(profile), columns=[*_COLUMNS, "value", "status"])
    tables = [_calls_table(profile), _sizes_table(profile), _time_table(profile)]
    return Report(
        title=f"Allocation profile: {suites}",
        frame=frame.astype({"value": float}),
        tables=[table for table in tables if table.rows],
        notes=_notes(profile, run),
        figures=_figures(profile),
        failed=any(sample["status"] != "ok" for sample in profile.samples),
    )
