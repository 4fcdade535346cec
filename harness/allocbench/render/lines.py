"""Small panels of curves, with a line for each allocator."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from allocbench.render import figures
from allocbench.render.figures import COLUMN, PAGE, Gap, Published
from allocbench.render.report import Figure
from allocbench.render.styles import Style, distinct
from allocbench.stats.interval import Interval

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

Curve = Sequence[tuple[float, Interval | Gap | None]]  # None lifts the pen
Scale = Literal["amount", "spread", "ratio", "share"]  # an amount is drawn from zero
_NARROWEST_PANEL = 1.6  # inches
_MOST_MARKERS, _MOST_TICKS, _MOST_NAMED = 12, 8, 3
_MOST_IN_NARROW = 6  # lines
_LONGEST_UPRIGHT = 22  # letters in a line of the y axis's label
_LOG_ABOVE = 30
_MODEL_DASHES = ("--", ":", "-.")


@dataclass
class Panel:
    title: str
    y_label: str
    curves: dict[str, Curve] = field(default_factory=dict)  # by allocator
    gaps: dict[str, Gap] = field(default_factory=dict)  # allocators with no curve at all
    ticks: dict[float, str] = field(default_factory=dict)  # the x values, where there are few
    models: dict[str, Sequence[tuple[float, float]]] = field(default_factory=dict)  # by name
    published: list[Published] = field(default_factory=list)
    y: Scale | None = None  # if it differs from the figure's


@dataclass(frozen=True)
class Axis:
    """What the panels of a figure have in common."""

    x_label: str
    log_x: bool = False
    y: Scale = "amount"


def _dodged(panel: Panel, axis: Axis) -> Iterator[tuple[str, Curve]]:
    """Shift each allocator's curve a little along x, so that their intervals do not overlap."""
    first, last = min(panel.ticks, default=1), max(panel.ticks, default=1)
    count = len(panel.curves)
    step = min(0.018, 0.3 / max(len(panel.ticks), 1) / max(count, 1))
    for index, (label, curve) in enumerate(panel.curves.items()):
        shift = (index - (count - 1) / 2) * step
        if axis.log_x:
            yield label, [(x * (last / first) ** shift, point) for x, point in curve]
        else:
            yield label, [(x + (last - first) * shift, point) for x, point in curve]


def _marked(count: int, phase: float, log_x: bool) -> list[int]:
    """Choose a few points of a long curve to mark, staggered so that equal curves both show."""
    places = ((third + phase) / 3 for third in range(3))
    return [*(int(count**at - 1 if log_x else count * at) for at in places), count - 1]


def _draw_curve(axes: Axes, label: str, curve: Curve, looks: dict[str, Style], log_x: bool) -> None:
    labels = list(looks)
    xs = [x for x, _ in curve]
    ys = [point.value if isinstance(point, Interval) else math.nan for _, point in curve]
    look, dense = looks[label], len(curve) > _MOST_MARKERS
    every = _marked(len(curve), labels.index(label) / len(labels), log_x) if dense else None
    axes.plot(xs, ys, markevery=every, **look.line)
    known = [(x, p.low, p.high) for x, p in curve if isinstance(p, Interval) and p.low is not None]
    if known and dense:
        alpha = min(0.15, 0.5 / len(labels))  # or many bands would add up to mud
        at, lows, highs = zip(*known, strict=True)
        axes.fill_between(at, lows, highs, color=look.colour, alpha=alpha, linewidth=0)
    elif known:
        axes.vlines(*zip(*known, strict=True), color=look.colour, linewidth=0.6, alpha=0.7)
    if failed := [x for x, p in curve if isinstance(p, Gap) and p.failed and not p.inherited]:
        cross = figures.gap_look(failed=True)
        cross.update(color=look.colour, clip_on=False)
        height = [0.96] * len(failed)
        axes.plot(failed, height, transform=axes.get_xaxis_transform(), **cross)


def _scale(axes: Axes, panel: Panel, axis: Axis) -> None:
    """Set the axes from the values. A very wide interval may run off the edge."""
    points = [p for curve in panel.curves.values() for _, p in curve if isinstance(p, Interval)]
    values = [p.value for p in points] + [y for p in panel.published for y in p.values.values()]
    values += [1] if axis.y == "ratio" or not values else []
    ends = values + [end for p in points for end in (p.low, p.high) if end is not None]
    least, most = min(values), max(values)
    if axis.y == "share":
        axes.set(ylim=(-0.04, 1.04), yticks=(0, 0.5, 1))
    elif axis.y != "amount" and least > 0 and most / least > _LOG_ABOVE:
        figures.log_scale(axes, least / 1.5, most * 1.5)
    else:
        reach = max((most - least) / 2, 0.1) if axis.y == "ratio" else abs(most) / 4
        high, low = min(max(ends), most + reach), min(least, 0)
        if axis.y == "ratio":
            low = max(min(ends), least - reach, 0) - 0.02
            high = max(high, 1.05)
        axes.set_ylim(low, high + 0.08 * (high - low) if high > low else 1)
        figures.linear_ticks(axes, through=int(axis.y == "ratio"))
    factor, suffix = {"share": (100, ""), "ratio": (1, "×")}.get(axis.y, (1, ""))
    axes.yaxis.set_major_formatter(lambda y, _: figures.short(factor * y) + suffix)
    if axis.y == "ratio":
        axes.axhline(1, color="black", linewidth=0.5, zorder=1)
    if axis.log_x:
        axes.set_xscale("log")
        axes.minorticks_off()
    if panel.ticks:
        shown = sorted(panel.ticks)[:: math.ceil(len(panel.ticks) / _MOST_TICKS)]
        axes.set_xticks(shown, [figures.legible(panel.ticks[x]) for x in shown])
    else:
        axes.xaxis.set_major_formatter(figures.short)
        if not axis.log_x:
            axes.set_xlim(left=0)
            axes.locator_params(axis="x", nbins=4, steps=[1, 2, 2.5, 5, 10])


def _gaps(panel: Panel) -> dict[str, Gap]:
    within = {a: p for a, curve in panel.curves.items() for _, p in curve if isinstance(p, Gap)}
    return within | panel.gaps


def _entitle(axes: Axes, panel: Panel, inches: float) -> int:
    """Write a panel's title and which curves are missing, and return the extra lines used."""
    by_reason = defaultdict(list)
    for label, gap in _gaps(panel).items():
        by_reason[gap].append(label)
    lines = 0
    for gap, labels in by_reason.items():
        more = len(labels) - _MOST_NAMED
        who = ", ".join(labels[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
        mark, colour = ("×", figures.RED) if gap.failed else ("–", figures.GREY)
        text = f"{mark} {gap.reason}" if gap.inherited else f"{mark} {gap.reason}: {who}"
        note = figures.legible(text, figures.columns_in(inches * 1.2))
        place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
        look: dict[str, Any] = {"size": 5.5, "color": colour, "ha": "center", "va": "bottom"}
        axes.annotate(note, (0.5, 1), (0, 2 + 7 * lines), **place, **look)
        lines += note.count("\n") + 1
    title = figures.legible(panel.title, figures.columns_in(inches))
    axes.set_title(title, y=1, pad=3 + 7 * lines)
    return lines + title.count("\n")


def _model_look(index: int) -> dict[str, Any]:
    return {"color": "black", "linewidth": 0.8, "linestyle": _MODEL_DASHES[index % 3]}


def _across(count: int, most: int, run: int) -> int:
    aligned = [n for n in range(2, min(most, count) + 1) if n % run == 0 or run % n == 0]
    return aligned[-1] if run > 1 and aligned else math.ceil(count / math.ceil(count / most))


def figure(
    name: str,
    panels: Sequence[Panel],
    axis: Axis,
    width: float | None,
    title: str,
    caption: str,
    run: int = 1,  # so many panels at a time belong together, and rows keep to that if they can
) -> Figure:
    labels = list(dict.fromkeys(label for panel in panels for label in panel.curves))
    crowded = len(labels) > _MOST_IN_NARROW
    inches = width or (COLUMN if len(panels) in ((1, 2) if crowded else (1, 2, 4)) else PAGE)
    shared = axis.y == "share"  # then all panels have the same axes, and inner ones need no numbers
    most = max(int(inches / (_NARROWEST_PANEL * (1.4 if crowded and not shared else 1))), 1)
    columns = _across(len(panels), most, run)
    rows = math.ceil(len(panels) / columns)
    row_height = min(max(0.5 * inches / columns, 0.9 if shared and rows > 4 else 1.3), 2)
    upright = min(figures.columns_in(row_height), _LONGEST_UPRIGHT)

    def draw(canvas: matplotlib.figure.Figure) -> None:
        papers = figures.paper_looks(each.source for panel in panels for each in panel.published)
        models = list(dict.fromkeys(model for panel in panels for model in panel.models))
        cited = [each.allocator for panel in panels for each in panel.published]
        looks, extra = distinct(labels + cited), [0] * rows
        for index, panel in enumerate(panels):
            axes = canvas.add_subplot(rows, columns, index + 1)
            for label, curve in _dodged(panel, axis):
                _draw_curve(axes, label, curve, looks, axis.log_x)
            for model, points in panel.models.items():
                axes.plot(*zip(*points, strict=True), **_model_look(models.index(model)))
            for each in panel.published:
                look: dict[str, Any] = {"mec": looks[each.allocator].colour, "mew": 1}
                look = papers[each.source] | look
                axes.plot(list(each.values), list(each.values.values()), zorder=4, **look)
            _scale(axes, panel, replace(axis, y=panel.y or axis.y))
            axes.grid()
            row, column = divmod(index, columns)
            extra[row] = max(extra[row], _entitle(axes, panel, inches / columns - 0.4))
            if not column or panel.y_label != panels[index - 1].y_label:
                axes.set_ylabel(figures.legible(panel.y_label, upright))
            if index + columns >= len(panels):
                axes.set_xlabel(figures.legible(axis.x_label))
            if shared:
                axes.tick_params(labelleft=not column, labelbottom=index + columns >= len(panels))
        figures.grow(canvas, figures.LINE * sum(extra))
        keys = [(figures.key(**looks[a].line), a) for a in dict.fromkeys(labels + cited)]
        keys += [(figures.key(**_model_look(n)), model) for n, model in enumerate(models)]
        figures.legend(canvas, keys + figures.paper_keys(papers))

    return Figure(name, (inches, 0.2 + rows * row_height), draw, title, caption)
