"""A matrix of protection. Each cell is a small bar: the share stopped, then the share harmless."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from allocbench.render import figures
from allocbench.render.cells import whole_percent
from allocbench.render.figures import COLUMN, PAGE, Gap
from allocbench.render.report import Figure
from allocbench.render.styles import distinct

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

# They differ in lightness, so they survive colour blindness and a grey printer.
_PARTS = {"stopped": "#5FA2D4", "harmless": "#CBE1F1", "neither": "#FBF0E6"}
_ROW, _NARROWEST_NUMBERED, _WIDEST_NAMES = 0.128, 0.23, 2.2  # inches
_KEY = 0.6  # the height of the allocators' swatches, in rows


@dataclass(frozen=True)
class Shares:
    stopped: float
    survived: float  # stopped or harmless
    number: float  # the one of those two that is written in the cell
    partial: bool = False  # some of what it covers had no valid trial


@dataclass(frozen=True)
class Row:
    name: str
    cells: Sequence[Shares | Gap]  # for each allocator, and within that for each subcolumn
    section: str = ""  # a heading stands wherever this changes


def _box(x: float, y: float, width: float, height: float = 0.88) -> list[tuple[float, float]]:
    return [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]


def _draw_cells(axes: Axes, rows: dict[int, Row], each: int, inches: float) -> None:
    from matplotlib.collections import PolyCollection

    boxes: dict[str, list[Any]] = {part: [] for part in _PARTS}
    gaps: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    pitch = 0.94 / each
    width = pitch * (1 if each == 1 else 0.9)
    for y, row in rows.items():
        for index, cell in enumerate(row.cells):
            x = index // each + 0.03 + index % each * pitch
            middle = (x + width / 2, y + 0.47)
            if isinstance(cell, Gap):
                gaps[cell.failed].append(middle)
                continue
            edges = (0, cell.stopped, cell.survived, 1)
            for part, start, end in zip(_PARTS, edges, edges[1:], strict=False):
                if end > start:
                    boxes[part].append(_box(x + start * width, y, (end - start) * width))
            if inches >= _NARROWEST_NUMBERED:
                text = str(whole_percent(cell.number)) + "†" * cell.partial
                axes.text(*middle, text, ha="center", va="center", size=6, in_layout=False)
    for part, colour in _PARTS.items():
        axes.add_collection(PolyCollection(boxes[part], facecolor=colour, lw=0), autolim=False)
    for failed, places in gaps.items():
        if places:
            axes.plot(*zip(*places, strict=True), **figures.gap_look(failed))


def _name_columns(axes: Axes, labels: Sequence[str], inches: float) -> float:
    """Write each name above a swatch of its style, and return the height that the names take."""
    from matplotlib.patches import Polygon

    looks = distinct(labels)
    for x, label in enumerate(labels):
        axes.add_artist(Polygon(_box(x + 0.03, -_KEY - 0.15, 0.94, _KEY), **looks[label].bar))
    names = [figures.legible(label, 28) for label in labels]
    longest, places = max(map(figures.inches, names)), [x + 0.5 for x in range(len(labels))]
    axes.xaxis.tick_top()
    if longest < 0.95 * inches:
        axes.set_xticks(places, names)
        return figures.LINE * max(name.count("\n") + 1 for name in names)
    angle = 90 if figures.inches(names[-1]) > 0.6 + inches else 45
    anchor: dict[str, Any] = {"ha": "left", "va": "center" if angle == 90 else "bottom"}
    axes.set_xticks(places, names, rotation=angle, rotation_mode="anchor", **anchor)
    return longest * math.sin(math.radians(angle)) + figures.LINE / 2


def figure(
    name: str,
    rows: Sequence[Row],
    labels: Sequence[str],
    width: float | None,
    title: str,
    caption: str,
    subcolumns: Sequence[str] = ("",),
) -> Figure:
    placed: dict[int, Row] = {}
    headings: dict[int, str] = {}
    for index, row in enumerate(rows):
        if row.section and (not index or row.section != rows[index - 1].section):
            headings[len(placed) + len(headings)] = row.section
        placed[len(placed) + len(headings)] = row
    count, each = len(placed) + len(headings), len(subcolumns)
    names = min(max(len(row.name) for row in rows) / figures.columns_in(1), _WIDEST_NAMES)
    needed = names + 0.3 + len(labels) * max(_NARROWEST_NUMBERED, 0.1 * each)
    inches = width or (COLUMN if needed <= COLUMN else PAGE)

    def draw(canvas: matplotlib.figure.Figure) -> None:
        from matplotlib.patches import Patch

        axes = canvas.add_subplot()
        axes.set(xlim=(0, len(labels)), ylim=(count, -_KEY - 0.15))
        most = figures.columns_in(min(_WIDEST_NAMES + 0.5, 0.6 * inches))
        texts = {y: row.name for y, row in placed.items()} | headings
        shown = [figures.legible(text, most) for text in texts.values()]
        axes.set_yticks([y + 0.47 for y in texts], shown)
        for heading in axes.get_yticklabels()[len(placed) :]:
            heading.set_fontweight("bold")
        figures.grow(canvas, count * figures.LINE * max(text.count("\n") for text in shown))
        column = (inches - max(map(figures.inches, shown)) - 0.2) / len(labels)
        _draw_cells(axes, placed, each, column / each)
        figures.grow(canvas, _name_columns(axes, labels, column))
        if each > 1 and column / each > 0.085:
            for index, text in enumerate(list(subcolumns) * len(labels)):
                x = index // each + 0.03 + (index % each + 0.45) * 0.94 / each
                axes.text(x, count + 0.1, text, rotation=90, ha="center", va="top", size=5.5)
            figures.grow(canvas, 0.4)
        elif each > 1:
            order = f"In each column, from the left: {', '.join(subcolumns)}"
            axes.set_xlabel(figures.legible(order, figures.columns_in(column * len(labels))))
            figures.grow(canvas, 2 * figures.LINE)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        keys = [(Patch(facecolor=c, edgecolor="0.6", lw=0.3), part) for part, c in _PARTS.items()]
        gaps = [cell for row in rows for cell in row.cells if isinstance(cell, Gap)]
        figures.legend(canvas, [*keys, *figures.gap_keys(gaps)])

    return Figure(name, (inches, 0.15 + _ROW * (count + 1)), draw, title, caption)
