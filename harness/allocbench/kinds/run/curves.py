"""The line charts of servers: memory over time, and throughput by number of connections."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from allocbench.analyse.report import Figure
from allocbench.kinds.run import tables
from allocbench.kinds.run.summary import Summary
from allocbench.render.figures import bar_styles
from allocbench.render.text import printable
from allocbench.suites import servers
from allocbench.suites.model import SCORE

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

_Lines = dict[str, list[tuple[float, float]]]  # by allocator
_COLUMNS, _MOST_PANELS = 3, 24
_DASHES = ("-", "--", "-.", ":")


def _figure(
    name: str, labels: list[str], panels: dict[str, _Lines], dress: Callable[[Axes, str], None]
) -> list[Figure]:
    shown = [(title, lines) for title, lines in panels.items() if any(lines.values())]
    del shown[_MOST_PANELS:]
    if not shown:
        return []
    columns, rows = min(len(shown), _COLUMNS), -(-len(shown) // _COLUMNS)
    styles: dict[str, dict[str, Any]] = {labels[0]: {"color": "0.15"}}
    for index, (label, bar) in enumerate(bar_styles(labels[1:]).items(), 1):
        styles[label] = {"color": bar["facecolor"], "linestyle": _DASHES[index % len(_DASHES)]}

    def draw(canvas: matplotlib.figure.Figure) -> None:
        from matplotlib.lines import Line2D

        for index, (title, lines) in enumerate(shown, 1):
            axes = canvas.add_subplot(rows, columns, index)
            for label, points in lines.items():
                marker = "o" if len(points) < 12 else ""
                axes.plot(*zip(*points, strict=True), marker=marker, ms=3, **styles[label])
            axes.set_title(printable(title), size=9)
            axes.set_ylim(bottom=0)
            axes.grid(color="0.88", linewidth=0.6)
            dress(axes, title)
        handles = [Line2D([], [], **style) for style in styles.values()]
        names = [printable(label) for label in labels]
        canvas.legend(handles, names, loc="outside lower center", ncols=min(len(labels), 4))

    return [Figure(name, (max(6, 3.6 * columns), 0.6 + 2.8 * rows), draw)]


def _memory(summary: Summary, keys: list[str]) -> list[Figure]:
    names = tables.row_names(summary)
    panels: dict[str, _Lines] = {names[key]: {} for key in keys}
    for sample in summary.samples:
        key, label = sample["case"], sample["allocator"]
        if key in keys and sample.get("timeline") and (key, label) not in summary.failures:
            panels[names[key]].setdefault(label, sample["timeline"])

    def dress(axes: Axes, _: str) -> None:
        axes.set(xlabel="Seconds from start", ylabel="Memory of all processes (MiB)")

    return _figure("memory-over-time", summary.labels, panels, dress)


def _sweep(summary: Summary, keys: list[str]) -> list[Figure]:
    names, units = tables.row_names(summary), {}
    panels: dict[str, _Lines] = defaultdict(lambda: defaultdict(list))
    counted = {key: summary.cases[key].params.get("connections", "") for key in keys}
    counts = {key: int(text) for key, text in counted.items() if text.isdecimal()}
    for key, count in sorted(counts.items(), key=lambda item: item[1]):
        title = names[key].replace(f"connections={count}", "").strip(" ,")
        units[title] = summary.metrics[key][SCORE].unit
        for label in summary.labels:
            if value := summary.estimates[key, label, SCORE].value:
                panels[title][label].append((count, value))

    def dress(axes: Axes, title: str) -> None:
        ticks = sorted({count for points in panels[title].values() for count, _ in points})
        axes.set(xscale="log", xlabel="Connections", ylabel=printable(units[title]))
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()

    swept = {t: lines for t, lines in panels.items() if any(len(p) > 1 for p in lines.values())}
    return _figure("connections", summary.labels, swept, dress)


def figures(summary: Summary) -> list[Figure]:
    keys = [key for key, case in summary.cases.items() if case.driver == servers.DRIVER]
    return [*_memory(summary, keys), *_sweep(summary, keys)] if summary.run.has_ratios else []
