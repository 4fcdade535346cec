"""What all figures share: their widths, their type, their legend, and saving them.

matplotlib is imported only to draw, because that takes longer than most reports do.
"""

from __future__ import annotations

import functools
import io
import math
import numbers
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from allocbench.base.errors import UserError
from allocbench.base.files import replacing
from allocbench.render.report import Figure
from allocbench.render.text import printable

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

    from allocbench.render.canvas import Canvas

COLUMN, PAGE = 3.33, 7.0  # inches, in the two-column formats of USENIX and the ACM
FORMATS = ("pdf", "svg", "png")
FONT, POINTS = "DejaVu Sans", 7  # it comes with matplotlib, so every machine draws alike
LINE = 1.25 * POINTS / 72  # the height of a line of text, in inches
RED, GREY = "#B2182B", "#888888"
_LONGEST_NAME = 96
_SLASH = (2, 2, -30)  # a level dash would read as a value
_PAPER_MARKERS = "Dos^vph"


@dataclass(frozen=True)
class Published:
    """Numbers that a paper prints for one allocator, to be drawn beside the measured ones."""

    source: str
    allocator: str
    values: Mapping[Any, float]  # by benchmark for bars, and by x for curves
    panel: str = ""  # the only panel that it belongs in

    def __post_init__(self) -> None:
        for name, value in self.values.items():
            if not isinstance(value, numbers.Real) or not math.isfinite(value):
                raise UserError(f"{self.source}: the value for {name} is {value!r}; give a number")


@dataclass(frozen=True)
class Gap:
    """Stands where a chart has no value, and says why."""

    reason: str
    failed: bool = True  # otherwise it was never measured
    inherited: bool = False  # the fault is the baseline's, not this allocator's


def make(figure: Figure) -> Canvas:
    """Draw a figure at its width. Its height grows by the room that its legend and names need."""
    from allocbench.render.canvas import blank

    with blank(figure.size) as canvas:
        figure.draw(canvas)
    canvas.title, canvas.caption = figure.title, figure.caption
    return canvas


def save(figure: Figure, path: Path) -> None:
    with replacing(Path(path)) as staged:
        make(figure).settled().savefig(staged)


def svg(figure: Figure) -> str:
    """Return the figure as one `<svg>` element. Its letters are outlines, so it needs no font."""
    out = io.StringIO()
    make(figure).settled().savefig(out, format="svg")
    text = out.getvalue()
    return text[text.index("<svg") :]


@functools.cache
def _font() -> Any:
    from matplotlib import font_manager

    return font_manager.get_font(font_manager.findfont(FONT))


def legible(text: str, columns: int = 48) -> str:
    """Wrap a name, and spell out letters that the font lacks: empty boxes all look alike."""
    known = _font().get_char_index
    text = "".join(c if known(ord(c)) else ascii(c)[1:-1] for c in printable(text))
    if len(text) > _LONGEST_NAME:
        text = f"{text[: _LONGEST_NAME // 2]}…{text[1 - _LONGEST_NAME // 2 :]}"
    return "\n".join(textwrap.wrap(text, max(columns, 8)))


def columns_in(inches: float) -> int:
    """Return how many ordinary letters fit in this width."""
    return int(inches * 72 / (0.58 * POINTS))


@functools.cache
def inches(text: str) -> float:
    """Return the width at which a text from `legible` is drawn."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(family=FONT, size=POINTS)
    measure = text_to_path.get_text_width_height_descent
    return (
        max(measure(line, font, ismath=False)[0] if line else 0 for line in text.split("\n")) / 72
    )


def grow(canvas: matplotlib.figure.Figure, extra: float) -> None:
    canvas.set_figheight(canvas.get_figheight() + extra)


def legend(canvas: matplotlib.figure.Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """Draw the legend above the panels, in as few rows as will fit."""
    if not entries:
        return
    room, handle = canvas.get_figwidth() - 0.1, 3.5 * POINTS / 72
    names = [legible(name, columns_in(room - handle) - 4) for _, name in entries]
    count = len(names)
    for rows in range(1, count + 1):
        across = -(-count // rows)
        # matplotlib fills column by column, and the first columns take what is left over.
        short, extra = divmod(count, across)
        starts = [n * short + min(n, extra) for n in range(across + 1)]
        columns = [names[starts[n] : starts[n + 1]] for n in range(across)]
        if sum(handle + max(map(inches, column)) for column in columns) <= room:
            break
    handles = [artist for artist, _ in entries]
    drawn = canvas.legend(handles, ["x"] * count, loc="outside upper center", ncols=across)
    for text, name in zip(drawn.get_texts(), names, strict=True):
        text.set_text(name)  # afterwards, since older versions drop a name that starts with _
    lines = max(sum(name.count("\n") + 1.15 for name in column) for column in columns)
    grow(canvas, lines * LINE + 0.06)


def key(**look: Any) -> Artist:
    """Return a marker or a line for a legend."""
    from matplotlib.lines import Line2D

    return Line2D([], [], **look)


def gap_look(failed: bool) -> dict[str, Any]:
    marker, colour = ("x", RED) if failed else (_SLASH, GREY)
    return {"marker": marker, "color": colour, "linestyle": "", "markersize": 4, "mew": 1}


def gap_keys(gaps: Sequence[Gap]) -> list[tuple[Artist, str]]:
    kinds = sorted({gap.failed for gap in gaps}, reverse=True)
    return [(key(**gap_look(failed)), "failed" if failed else "no figure") for failed in kinds]


def paper_looks(sources: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Give each source a hollow marker. Nothing that was measured is drawn hollow."""
    hollow = {"linestyle": "", "mfc": "white", "mec": "black", "mew": 0.7, "markersize": 3.8}
    return {
        source: hollow | {"marker": _PAPER_MARKERS[index % len(_PAPER_MARKERS)]}
        for index, source in enumerate(dict.fromkeys(sources))
    }


def paper_keys(looks: Mapping[str, dict[str, Any]]) -> list[tuple[Artist, str]]:
    return [(key(**look), f"published: {source}") for source, look in looks.items()]


def short(value: float, _position: object = None) -> str:
    """Write a tick's number without an exponent, as in 0.05, 1.5k or 3M."""
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= unit:
            return f"{value / unit:g}{suffix}"
    return f"{round(value, 10) + 0.0:g}".replace("-", "\N{MINUS SIGN}")


def linear_ticks(axes: Axes, through: int) -> None:
    """Round ticks within the y axis's limits, one of them at the baseline."""
    from matplotlib.ticker import MaxNLocator

    low, high = axes.get_ylim()
    steps = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low - through, high - through)
    axes.set_yticks([through + step for step in steps if low <= through + step <= high])


def log_scale(axes: Axes, low: float, high: float) -> None:
    """Make the y axis logarithmic between these limits, with a handful of round ticks."""
    axes.set_yscale("log")
    for steps, base in (((1, 1.5, 2, 3, 5, 7), 10), ((1, 2, 5), 10), ((1,), 10), ((1,), 100)):
        every = (step * float(base) ** power for power in range(-12, 19) for step in steps)
        ticks = [tick for tick in every if low <= tick <= high]
        if len(ticks) <= 7:
            break
    axes.set_yticks(ticks)
    axes.minorticks_off()
    axes.set_ylim(low, high)
