"""A differential flame graph: a box for each call path, coloured by how its time has changed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from allocbench.render import figures
from allocbench.render.report import Figure

if TYPE_CHECKING:
    import matplotlib.figure

Path = tuple[str, ...]
_ROW, _NARROWEST_NAMED = 0.125, 0.25  # inches
_THINNEST = 0.004  # of the whole width
_MOST_ROWS = 40
_LEAST_REACH = 0.1  # or a graph in which nothing changed would show its noise in full colour


@dataclass(frozen=True)
class Box:
    name: str
    row: int
    left: float
    width: float
    change: float


def boxes(new: Mapping[Path, float], old: Mapping[Path, float], opaque: str) -> list[Box]:
    """Lay the paths out. The frames within `opaque` have no counterparts, and take its change."""
    children: dict[Path, list[Path]] = defaultdict(list)
    for path in sorted(filter(None, new)):
        if new[path] >= _THINNEST * new[()]:
            children[path[:-1]].append(path)

    def place(path: Path, left: float) -> Iterator[Box]:
        compared = path[: path.index(opaque) + 1] if opaque in path else path
        change = new[compared] - old.get(compared, 0)
        yield Box(path[-1] if path else "all", len(path), left, new[path], change)
        for child in children[path] if len(path) < _MOST_ROWS else ():
            yield from place(child, left)
            left += new[child]

    return list(place((), 0))


def figure(name: str, placed: list[Box], unit: str, title: str, caption: str) -> Figure:
    rows, whole = max(box.row for box in placed) + 1, placed[0].width
    reach = max(_LEAST_REACH, *(abs(box.change) for box in placed))

    def draw(canvas: matplotlib.figure.Figure) -> None:
        from matplotlib.collections import PatchCollection
        from matplotlib.patches import Rectangle

        axes, inches = canvas.add_subplot(), canvas.get_figwidth() - 0.3
        shapes = [Rectangle((box.left, box.row), box.width, 1) for box in placed]
        drawn = PatchCollection(shapes, cmap="RdBu_r", edgecolor="0.55", linewidth=0.25)
        drawn.set_array([box.change for box in placed])
        drawn.set_clim(-1.6 * reach, 1.6 * reach)  # keeps clear of the shades too dark for text
        axes.add_collection(drawn)
        for box in placed:
            if (room := inches * box.width / whole) >= _NARROWEST_NAMED:
                text, most = figures.legible(box.name, 200), figures.columns_in(1.15 * room)
                text = text if len(text) <= most else f"{text[: most - 1]}…"
                axes.text(box.left + 0.002 * whole, box.row + 0.45, text, size=5.5, va="center")
        axes.set(xlim=(0, whole), ylim=(0, rows), yticks=[], xlabel=figures.legible(unit, 100))
        axes.xaxis.set_major_formatter(lambda x, _: f"{100 * x:.0f}%")
        axes.spines["left"].set_visible(False)
        scale = canvas.colorbar(drawn, location="top", shrink=0.4, aspect=40, label="Change")
        scale.ax.set_xlim(-reach, reach)
        scale.ax.xaxis.set_major_formatter(lambda x, _: f"{100 * x:+.0f}%")

    return Figure(name, (figures.PAGE, 1 + _ROW * rows), draw, title, caption, detail=True)
