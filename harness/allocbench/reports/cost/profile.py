"""The report of a profile."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from allocbench.measure.cost.breakdown import Breakdown
from allocbench.measure.cost.profile_analysis import (
    FEWEST_SAMPLES,
    LARGE,
    ProfileAnalysis,
    TimeInside,
)
from allocbench.model.allocators import BASELINE
from allocbench.model.cost import CALLS
from allocbench.model.samples import Status
from allocbench.render.cells import number, size_name
from allocbench.render.report import Cell, Figure, Report, Table
from allocbench.render.text import printable
from allocbench.reports.common import busy, explanation, status_cell
from allocbench.reports.cost.explanation import Explanation
from allocbench.reports.cost.report import IDENTITY_COLUMNS
from allocbench.reports.cost.tables import case_names, counter_tables
from allocbench.stats import interval

if TYPE_CHECKING:
    import matplotlib.figure

_UNITS = {"rate": "1/s", "bytes": "B", "mean_size": "B", "allocator_share": "%"}
_COLUMNS = (*IDENTITY_COLUMNS, "allocator", "metric", "unit", "value", "status")


def _calls_table(profile: ProfileAnalysis) -> Table:
    whole = {"allocations": "allocations", "per second": "rate", "mean bytes": "mean_size"}
    whole |= {f"over {size_name(LARGE)}": "large"} | {name: f"calls.{name}" for name in CALLS}
    table = Table(f"Allocations, under {BASELINE}", ["benchmark", *whole], [])
    for key, name in case_names(profile.cases).items():
        calls = profile.calls(key)
        cells = [
            Cell(f"{calls.counts[m]:,.0f}" if m in calls.counts else "") for m in whole.values()
        ]
        if not calls.counts:
            cells[0] = status_cell(calls.status)
        table.rows.append([Cell(name), *cells])
    return table


def _shares(profile: ProfileAnalysis) -> tuple[list[int], dict[str, list[float]]]:
    """Return the sizes in use, and each case's percentage of allocations at each of them."""
    names = case_names(profile.cases)
    sizes = {name: found for key, name in names.items() if (found := profile.calls(key).sizes)}
    buckets = sorted({size for found in sizes.values() for size in found})
    return buckets, {
        name: [100 * found.get(size, 0) / sum(found.values()) for size in buckets]
        for name, found in sizes.items()
    }


def _sizes_table(profile: ProfileAnalysis) -> Table:
    def cell(percent: float) -> Cell:
        return Cell(f"{percent:.1f}%" if percent >= 0.05 else "<0.1%" if percent else "")

    buckets, shares = _shares(profile)
    rows = [
        [Cell(size_name(size)), *(cell(column[index]) for column in shares.values())]
        for index, size in enumerate(buckets)
    ]
    return Table("Share of allocations by size", ["up to", *shares], rows)


def _time_table(profile: ProfileAnalysis) -> Table:
    def cell(found: TimeInside) -> Cell:
        if found.percent is None:
            return status_cell(found.status)
        return Cell(f"{number(found.percent)}%", f"of {found.samples:,}")

    rows = [
        [Cell(name), *(cell(profile.time_inside(key, label)) for label in profile.labels)]
        for key, name in case_names(profile.cases).items()
    ]
    return Table("User-mode samples inside the allocator", ["benchmark", *profile.labels], rows)


def _extras(breakdown: Breakdown) -> Iterator[tuple[str, float | None]]:
    for part, change in {"total": breakdown.total, **breakdown.parts()}.items():
        for end, value in zip(("", ".low", ".high"), interval.columns(change), strict=True):
            yield f"extra.{part}{end}", None if value is None else 100 * value


def _rows(profile: ProfileAnalysis) -> Iterator[tuple[Any, ...]]:
    for key, case in profile.cases.items():
        calls = profile.calls(key)
        counts = {"allocations": None, **calls.counts}
        counts |= {f"size.{size}": count for size, count in calls.sizes.items()}
        groups = [(BASELINE, calls.status, counts)]
        for label in profile.labels:
            found = profile.time_inside(key, label)
            values = {"allocator_share": found.percent}
            if found.samples is not None:
                values |= {"samples": found.samples, "allocator_samples": found.inside}
            groups.append((label, found.status, values))
            if breakdown := profile.breakdowns.get((key, label)):
                groups.append((label, Status.OK, dict(_extras(breakdown))))
        for label, status, values in groups:
            for metric, value in values.items():
                unit = "%" if metric.startswith("extra.") else _UNITS.get(metric, "")
                yield (*case.identity.values(), label, metric, unit, value, status)


def _notes(profile: ProfileAnalysis) -> list[str]:
    notes, names = [], case_names(profile.cases)
    for sample in profile.samples:
        if not sample.ok:
            notes.append(
                f"{sample.allocator} failed on {names[sample.case]} ({sample.status}): "
                f"{explanation(profile.run, sample)}"
            )
        elif sample.unavailable:
            notes.append(f"Unavailable: {sample.unavailable}.")
    sampled = (profile.time_inside(key, label) for key in names for label in profile.labels)
    if any(found.status is Status.TOO_SHORT for found in sampled):
        notes.append(f"too-short is a run with under {FEWEST_SAMPLES} samples; use a larger input.")
    if len(profile.labels) > 1 and not profile.breakdowns:
        notes.append(
            "Samples cover the allocator's own code, not the kernel's or libc's work on its "
            "behalf; `allocbench run` measures the whole cost."
        )
    if profile.breakdowns:
        folder = shlex.quote(str(profile.run.folder))
        notes.append(
            f"For flame graphs: allocbench report {folder} -o profile.html. To compare two "
            "allocators with each other, add --baseline LABEL. perf's recordings are in perf/."
        )
    return list(dict.fromkeys(notes))


def _figures(profile: ProfileAnalysis) -> list[Figure]:
    buckets, shares = _shares(profile)
    if not shares:
        return []

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        axes = canvas.add_subplot()
        image = axes.imshow(list(shares.values()), cmap="Blues", vmin=0, aspect="auto")
        axes.set_xticks(range(len(buckets)), map(size_name, buckets), rotation=45, ha="right")
        axes.set_yticks(range(len(shares)), map(printable, shares))
        axes.set_xlabel("Requested size, up to")
        canvas.colorbar(image, label="% of allocations")

    return [Figure("sizes", (8, 1.8 + 0.28 * len(shares)), draw)]


def report(profile: ProfileAnalysis) -> Report:
    suites = " + ".join(dict.fromkeys(case.suite for case in profile.cases.values()))
    frame = pd.DataFrame(_rows(profile), columns=list(_COLUMNS))
    why = Explanation(profile)
    tables = [_calls_table(profile), _sizes_table(profile), _time_table(profile)]
    tables += [*counter_tables(profile.cost), *why.tables()]
    warnings = busy(profile.run.provenance.host) if profile.breakdowns else []
    return Report(
        title=f"Allocation profile: {suites}",
        frame=frame.astype({"value": float}),
        tables=[table for table in tables if table.rows],
        notes=[*warnings, *why.notes(), *_notes(profile)],
        warnings=warnings,
        figures=[*why.figures(), *_figures(profile)],
        headline_last=bool(profile.breakdowns),
    )
