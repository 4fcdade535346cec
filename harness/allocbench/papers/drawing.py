"""What the exhibits share, beyond `allocbench.figures`."""

from collections.abc import Iterable, Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from allocbench.render.styles import Style
from allocbench.render.text import printable
from allocbench.reports import figures
from allocbench.stats.interval import Interval

PAPER_MARK = {
    "marker": "D",
    "markersize": 4,
    "color": "black",
    "mfc": "none",
    "linestyle": "",
    "zorder": 5,
}


def curve(
    axes: Axes,
    label: str,
    points: Mapping[int, Interval],
    style: Style | None = None,
    band: bool = True,
) -> None:
    if not points:
        return
    xs, ys, lows, highs = zip(
        *((x, y.value, *(y.bounds or (y.value, y.value))) for x, y in sorted(points.items())),
        strict=True,
    )
    style = style or figures.style(label)
    axes.plot(xs, ys, label=printable(label), **style.line)
    if band:
        axes.fill_between(xs, lows, highs, color=style.colour, alpha=0.15, linewidth=0)


def log_ticks(axes: Axes, ticks: Mapping[int, str]) -> None:
    axes.set_xscale("log")
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.minorticks_off()


def legend(figure: Figure, columns: int) -> None:
    """Add one legend for all the panels, with each name once."""
    handles = {
        name: handle
        for axes in figure.axes
        for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=columns)


def mark_failures(axes: Axes, names: Iterable[str]) -> None:
    if failed := ", ".join(dict.fromkeys(names)):
        text = printable(f"No data: {failed}")
        axes.text(0.02, 0.98, text, transform=axes.transAxes, va="top", color="#B2182B", wrap=True)
