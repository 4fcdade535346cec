"""The line charts of a run: over time, by percentile, and by threads or connections."""

import contextlib
import fnmatch
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from allocbench.measure.cost.analysis import CostAnalysis
from allocbench.model.cost import BenchmarkCase, CostSample, Driver
from allocbench.render import lines
from allocbench.render.bars import bare
from allocbench.render.figures import Gap
from allocbench.render.lines import Axis, Curve, Panel
from allocbench.render.report import Figure
from allocbench.reports.cost import points, tables
from allocbench.reports.cost.points import Points, View
from allocbench.stats.interval import Interval

_T = TypeVar("_T")
_PERCENTILE = re.compile(r"latency_p(\d\d?)(\d*)")
_MEMORY, _COUNTERS = "memory-over-time", "counters-over-time"
INTERVALS = "Vertical lines are 95% intervals over blocks."
_FIRST_BLOCK = "From each allocator's first memory block, in which watching slows the run."


def paged(
    runs: Sequence[Points], name: str, panels: list[Panel], axis: Axis, title: str, caption: str
) -> list[Figure]:
    """Lay the panels out in as many figures as they need, with their published numbers."""
    if not panels:
        return []
    view = runs[0].view
    for panel in panels:
        panel.published = [each for each in view.published if each.panel in ("", bare(panel.title))]
    found: list[Figure] = []
    most = view.most_panels or len(panels)
    for start in range(0, len(panels), most):
        some = panels[start : start + most]
        part = f" Panels {start + 1} to {start + len(some)} of {len(panels)}."
        stem, text = (
            f"{name}-{len(found) + 1}" if found else name,
            caption + part * (some != panels),
        )
        found.append(lines.figure(stem, some, axis, view.width, points.entitled(runs, title), text))
    return found


def _first(run: Points, part: Callable[[CostSample], _T]) -> dict[str, dict[str, _T]]:
    """Return a part of the first sample that has it, by case and then by allocator.

    An allocator that failed a case has nothing for that case.
    """
    found: dict[str, dict[str, _T]] = defaultdict(dict)
    for sample in run.analysis.samples:
        key, label = sample.case, sample.allocator
        if part(sample) and label in run.labels and (key, label) not in run.analysis.failures:
            found[key].setdefault(label, part(sample))
    return {key: found[key] for key in run.names if key in found}


def _failures(run: Points, key: str) -> dict[str, Gap]:
    failures = run.analysis.failures
    return {a: Gap(failures[key, a][0].status) for a in run.labels if (key, a) in failures}


def memory_over_time(runs: Sequence[Points]) -> list[Figure]:
    panels = []
    for run in runs:
        found = _first(run, lambda sample: sample.timeline)
        for key in run.names if found else ():
            panel = Panel(run.names[key], "Memory (MiB)", gaps=_failures(run, key))
            timelines = found.get(key, {})
            for label in run.labels:
                if label in timelines:
                    panel.curves[label] = [(at, Interval(mib)) for at, mib in timelines[label]]
                else:
                    panel.gaps.setdefault(label, Gap("no timeline", failed=False))
            panels.append(panel)
    caption = f"The footprint of the whole process tree. {_FIRST_BLOCK}"
    return paged(runs, _MEMORY, panels, Axis("Seconds"), "Memory over time", caption)


def _by_process(series: Sequence[Sequence[float]]) -> Curve:
    curves: dict[float, list[tuple[float, Interval | None]]] = defaultdict(list)
    for seconds, pid, value in series:
        curves[pid].append((seconds, Interval(value)))
    return [point for curve in curves.values() for point in (*curve, (curve[-1][0], None))][:-1]


def counters_over_time(runs: Sequence[Points], patterns: Sequence[str] = ("*",)) -> list[Figure]:
    """A counter that never changes is drawn only if it is asked for by name."""
    panels = []
    for run in runs:
        for key, series in _first(run, lambda sample: sample.series).items():
            known = list(dict.fromkeys(name for own in series.values() for name in own))
            for name in dict.fromkeys(n for p in patterns for n in fnmatch.filter(known, p)):
                having = [label for label in run.labels if name in series.get(label, ())]
                curves = {label: _by_process(series[label][name]) for label in having}
                values = {value for label in having for *_, value in series[label][name]}
                if len(values) > 1 or name in patterns:
                    panels.append(Panel(run.names[key], name, curves, _failures(run, key)))
    title, caption = "Allocator counters over time", f"A line for each process. {_FIRST_BLOCK}"
    return paged(runs, _COUNTERS, panels, Axis("Seconds"), title, caption)


def latency(runs: Sequence[Points]) -> list[Figure]:
    panels = []
    for run in runs:
        for key, metrics in run.analysis.metrics.items():
            matches = filter(None, map(_PERCENTILE.fullmatch, metrics))
            ranks = sorted((float(f"{m[1]}.{m[2]}"), m[0]) for m in matches)
            if not ranks:
                continue
            panel = Panel(run.names[key], f"Latency ({metrics[ranks[0][1]].unit})")
            panel.ticks = {x: f"p{rank:g}" for x, (rank, _) in enumerate(ranks)}
            for label in run.labels:
                curve = [(x, run.value(key, label, name)) for x, (_, name) in enumerate(ranks)]
                panel.curves[label] = curve
            panels.append(panel)
    axis, caption = Axis("Percentile", y="spread"), f"As the client saw it. {INTERVALS}"
    return paged(runs, "latency", panels, axis, "Latency", caption)


def as_number(text: object) -> float | None:
    with contextlib.suppress(ValueError):
        return value if math.isfinite(value := float(str(text))) else None
    return None


def _spread_out(xs: Sequence[float]) -> bool:
    return min(xs) > 0 and max(xs) / min(xs) >= 4


def _families(run: Points, metric: str, by: str) -> Iterator[tuple[str, dict[float, str]]]:
    """Yield each set of cases that differ only in `by`: its name, and its keys by that value."""
    rest: dict[str, BenchmarkCase] = {}
    members: dict[str, dict[float, str]] = defaultdict(dict)
    for key in run.keys(metric):
        case = run.analysis.cases[key]
        x: float | None
        if by == "threads":
            x, other = case.threads if case.threaded else None, replace(case, threads=1)
        else:
            params = {name: value for name, value in case.params.items() if name != by}
            x, other = as_number(case.params.get(by)), replace(case, params=params)
        if x is not None:
            rest[other.key], members[other.key][x] = other, key
    for key, name in tables.case_names(rest).items():
        if len(members[key]) > 1:
            yield run.prefix + name, dict(sorted(members[key].items()))


def scaling(
    runs: Sequence[Points], metric: str = "time", by: str = "threads", relative: bool = False
) -> list[Figure]:
    panels = []
    for run in runs:
        for title, keys in _families(run, metric, by):
            first = next(iter(keys.values()))
            shown = run.analysis.headline(first, metric)
            declared, name = (
                run.analysis.metrics[first][shown],
                points.metric_name(shown, capital=True),
            )
            label = f"{name} ({declared.unit})" if declared.unit else name
            if shown != metric:
                label = f"{declared.unit or name} ({declared.better} is better)"
            panel = Panel(title, f"Cost vs {run.view.baseline}" if relative else label)
            panel.ticks = {x: f"{x:g}" for x in keys}
            find = run.ratio if relative else run.value
            for each in run.labels:
                if not relative or each != run.view.baseline:
                    panel.curves[each] = [(x, find(key, each, shown)) for x, key in keys.items()]
            panels.append(panel)
    log_x = bool(panels) and _spread_out([x for panel in panels for x in panel.ticks])
    axis = Axis(by.capitalize(), log_x, "ratio" if relative else "spread")
    title = "Thread scaling" if by == "threads" else f"Scaling with {by}"
    return paged(runs, by, panels, axis, title, INTERVALS)


def every(runs: Sequence[Points], metric: str = "time") -> list[list[Figure]]:
    """Return each chart that these runs have the data for. A long chart has several parts."""
    return [
        memory_over_time(runs),
        latency(runs),
        scaling(runs, metric),
        scaling(runs, metric, "connections"),
        counters_over_time(runs),
    ]


def figures(analysis: CostAnalysis) -> list[Figure]:
    """Return the first part of each chart. Memory over time is a detail, except for a server."""
    served = any(case.driver is Driver.SERVER for case in analysis.cases.values())
    found = [parts[0] for parts in every(points.of([analysis], View.of(analysis))) if parts]
    details = (_COUNTERS,) if served else (_COUNTERS, _MEMORY)
    return [replace(each, detail=each.name in details) for each in found]
