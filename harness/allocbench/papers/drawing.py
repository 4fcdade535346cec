"""What the exhibits share, beyond `allocbench.figures`."""

from collections.abc import Iterable, Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from allocbench import figures
from allocbench.analyse import rates
from allocbench.execute.outcomes import OUTCOMES
from allocbench.papers.evidence import Row
from allocbench.papers.published import ABSENT
from allocbench.render.report import Cell
from allocbench.render.styles import Style
from allocbench.render.text import printable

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
    points: Sequence[tuple[float, float, float, float]],
    style: Style | None = None,
    band: bool = True,
) -> None:
    """Each point is x, y, and the ends of y's interval."""
    if not points:
        return
    xs, ys, lows, highs = zip(*sorted(points), strict=True)
    style = style or figures.style(label)
    axes.plot(xs, ys, label=printable(label), **style.line)
    if band:
        axes.fill_between(xs, lows, highs, color=style.colour, alpha=0.15, linewidth=0)


def log_ticks(axes: Axes, ticks: Mapping[int, str]) -> None:
    axes.set_xscale("log")
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.minorticks_off()


def legend(figure: Figure, columns: int) -> None:
    """One for all panels, with each name once."""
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


def outcomes(row: Row | None) -> Cell:
    """How a batch of trials ended."""
    if row is None:
        return ABSENT
    if not row["trials"]:
        return Cell(row["status"], tone="muted")
    shares = {name: row[name] / row["trials"] for name in OUTCOMES if row[name]}
    ordered = sorted(shares, key=shares.__getitem__, reverse=True)
    return Cell(", ".join(f"{rates.percent(shares[name])} {name}" for name in ordered))


def case_kind(row: Row | None) -> Cell:
    """What stood for a paper's vulnerable program."""
    if row is None:
        return ABSENT
    return Cell("generic model" if row["generic"] else row["kind"])
