"""Grouped bars with intervals: a group for each benchmark, and a bar for each allocator."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from allocbench.render import figures
from allocbench.render.cells import DOUBT_MARK
from allocbench.render.figures import COLUMN, PAGE, Gap, Published
from allocbench.render.report import Figure
from allocbench.render.styles import distinct
from allocbench.stats.interval import Interval

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

# In inches.
_MARGIN, _ROW_HEIGHT = 0.6, 1.25
_THINNEST_BAR, _THICKEST_BAR, _NARROWEST_GROUP, _ROOM_FOR_A_WORD = 0.04, 0.3, 0.15, 0.075
_FILLED = 0.82  # of a group's width
_REMARK = re.compile(r"\(\d+ of \d+\)$")
_LOG_ABOVE = {True: 8, False: 100}  # the spread of ratios, and of other values


@dataclass(frozen=True)
class Group:
    name: str
    bars: dict[str, Interval | Gap]  # by allocator
    total: bool = False  # a mean, which is shaded
    marks: list[tuple[str, str, float]] = field(default_factory=list)  # source, allocator, value
    signs: str = ""  # they follow the name, and the caption explains them

    @property
    def label(self) -> str:
        return self.name + self.signs


@dataclass(frozen=True)
class Panel:
    label: str  # of its y axis
    groups: list[Group]
    ratios: bool = True  # these grow from 1, which keeps their lengths honest on either scale
    percent: bool = False


def bare(name: str) -> str:
    """Return a group's name without a closing remark, as in "geomean (3 of 4)" or "churn*"."""
    return _REMARK.sub("", name).rstrip(f" *{DOUBT_MARK}")


def beside(groups: Sequence[Group], published: Sequence[Published]) -> list[Group]:
    """Add the papers' numbers. One for a benchmark that was not run gets a group of its own."""
    found = [replace(group, marks=list(group.marks)) for group in groups]
    for each in published:
        for name, value in each.values.items():
            same = [g for g in found if name in (g.label, bare(g.name))]
            if not same:
                found.append(Group(str(name), {}))
            for group in same or found[-1:]:
                group.marks.append((each.source, each.allocator, value))
    return found


def _labels(panels: Sequence[Panel]) -> list[str]:
    groups = [group for panel in panels for group in panel.groups]
    measured = [label for group in groups for label in group.bars]
    return list(dict.fromkeys(measured + [mark[1] for group in groups for mark in group.marks]))


def _fitting(width: float, bars: int) -> int:
    return max(int((width - _MARGIN) / max(bars * _THINNEST_BAR / _FILLED, _NARROWEST_GROUP)), 1)


def wraps(panels: Sequence[Panel], width: float | None) -> bool:
    """Whether a panel needs more than one row."""
    most = _fitting(width or PAGE, len(_labels(panels)))
    return any(len(panel.groups) > most for panel in panels)


def _scale(axes: Axes, panel: Panel) -> None:
    """Set the y axis from the whole panel, so that all of the panel's rows share it."""
    points = [bar for g in panel.groups for bar in g.bars.values() if isinstance(bar, Interval)]
    values = [p.value for p in points] + [mark[2] for g in panel.groups for mark in g.marks]
    values += [1] if panel.ratios or not values else []
    ends = values + [end for p in points for end in (p.low, p.high) if end is not None]
    least, most = min(values), max(values)
    # One wild interval may run off the edge rather than flatten every bar.
    if least > 0 and most / least > _LOG_ABOVE[panel.ratios]:
        low, high = max(min(ends), least / 1.5), min(max(ends), most * 1.5)
        figures.log_scale(axes, low / (1.1 if panel.ratios else 2), high * 1.15)
    else:
        reach = max((most - least) / 2, 0.1) if panel.ratios else most / 2
        low = max(min(ends), least - reach, least / 1.5) if panel.ratios else min(least, 0)
        high = min(max(ends), most + reach)
        span = max(high - low, 0.05) if panel.ratios else high - low or 1
        axes.set_ylim(low - 0.06 * span * panel.ratios, low + 1.08 * span)
        figures.linear_ticks(axes, through=int(panel.ratios))
    if not panel.ratios:
        axes.yaxis.set_major_formatter(figures.short)
    elif panel.percent:
        axes.yaxis.set_major_formatter(lambda y, _: f"{figures.short(100 * (y - 1))}%")
    else:
        axes.yaxis.set_major_formatter(lambda y, _: f"{figures.short(y)}×")


def _boxes(axes: Axes, spans: list[tuple[float, float, float]], half: float, **look: Any) -> None:
    """Draw an allocator's bars as one artist, because hundreds of patches take seconds."""
    from matplotlib.collections import PolyCollection

    corners = [[(x - half, a), (x - half, b), (x + half, b), (x + half, a)] for x, a, b in spans]
    if corners:
        axes.add_collection(PolyCollection(corners, **look), autolim=False)


def _draw_row(
    axes: Axes,
    panel: Panel,
    groups: list[Group],
    labels: list[str],
    pitch: float,  # inches from one group to the next
    papers: dict[str, dict[str, Any]],
) -> None:
    _scale(axes, panel)
    bottom, top = axes.get_ylim()
    base = 1 if panel.ratios else max(bottom, 0)
    step = min(_FILLED / len(labels), _THICKEST_BAR / pitch)
    offsets = {label: (n - (len(labels) - 1) / 2) * step for n, label in enumerate(labels)}
    looks, intervals = distinct(labels), []
    for label, offset in offsets.items():
        found = [(n + offset, group.bars.get(label)) for n, group in enumerate(groups)]
        points = [(x, bar) for x, bar in found if isinstance(bar, Interval)]
        _boxes(axes, [(x, base, p.value) for x, p in points], 0.46 * step, **looks[label].bar)
        intervals += [(x, p.low, p.high) for x, p in points if p.low is not None]
        gaps = [(x, bar) for x, bar in found if isinstance(bar, Gap) and not bar.inherited]
        # A pale strip in its colour says whose run it was.
        strips = [(x, bottom, top) for x, gap in gaps if gap.failed]
        _boxes(axes, strips, 0.46 * step, facecolor=looks[label].colour, alpha=0.16, lw=0)
        for x, gap in gaps:
            _mark_gap(axes, x, gap, step * pitch)
    if intervals:
        weight = 0.7 if step * pitch > _ROOM_FOR_A_WORD else 0.45
        axes.vlines(*zip(*intervals, strict=True), color="black", linewidth=weight)
    for n, group in enumerate(groups):
        if void := [bar for bar in group.bars.values() if isinstance(bar, Gap) and bar.inherited]:
            _mark_gap(axes, n, void[0], pitch, height=0.94 if len(void) == len(group.bars) else 0.8)
        if group.total:
            axes.axvspan(n - 0.5, n + 0.5, color="0.95", linewidth=0, zorder=0)
        for source, label, value in group.marks:
            look = papers[source]
            if label not in group.bars:  # with no bar beneath, its colour says whose it is
                axes.vlines(n + offsets[label], base, value, color=looks[label].colour, lw=1.2)
            axes.plot(n + offsets[label], value, zorder=4, **look)
    if panel.ratios:
        axes.axhline(1, color="black", linewidth=0.5)
    axes.grid(axis="y")
    axes.tick_params(axis="x", length=0, pad=3)
    axes.set_ylabel(figures.legible(panel.label, 22))


def _mark_gap(axes: Axes, x: float, gap: Gap, room: float, height: float = 0.94) -> None:
    look, place = figures.gap_look(gap.failed), axes.get_xaxis_transform()
    look["markersize"] = min(look["markersize"], max(72 * room, 3))
    axes.plot(x, height, transform=place, zorder=4, **look)
    if room >= _ROOM_FOR_A_WORD:
        upright: dict[str, Any] = {"rotation": 90, "ha": "center", "va": "top", "size": 5.5}
        reason = figures.legible(gap.reason, 20)
        axes.text(x, height - 0.06, reason, transform=place, c=look["color"], **upright)


def _name_groups(axes: Axes, groups: list[Group], pitch: float) -> float:
    """Write the groups' names, slanted if they do not fit, and return the height they take."""
    glued = (
        _REMARK.sub(lambda m: m[0].replace(" ", "\N{NO-BREAK SPACE}"), g.label) for g in groups
    )
    level = [figures.legible(name, max(figures.columns_in(pitch), 12)) for name in glued]
    whole = all(n.split() == g.label.split() for n, g in zip(level, groups, strict=True))
    if whole and max(map(figures.inches, level)) < 0.94 * pitch:
        axes.set_xticks(range(len(groups)), level)
        return figures.LINE * max(name.count("\n") + 1 for name in level)
    names = [figures.legible(group.label, 32 if pitch > 0.4 else 96) for group in groups]
    longest = max(map(figures.inches, names))
    # A long slanted name would reach out to the left, and squeeze the bars.
    slanted = pitch > 0.19 and figures.inches(names[0]) < 1.2 + pitch / 2
    angle = (25 if pitch > 0.4 and "\n" not in "".join(names) else 40) if slanted else 90
    anchor: dict[str, Any] = {"ha": "right", "va": "center" if angle == 90 else "top"}
    axes.set_xticks(range(len(groups)), names, rotation=angle, rotation_mode="anchor", **anchor)
    return longest * math.sin(math.radians(angle)) + figures.LINE / 2


def figure(
    name: str, panels: Sequence[Panel], width: float | None, title: str, caption: str
) -> Figure:
    """Stack the panels. Groups that would be too narrow in one row continue in another."""
    labels = _labels(panels)
    inches = width or (PAGE if wraps(panels, COLUMN) else COLUMN)
    rows = []
    for panel in panels:
        count = len(panel.groups)
        across = math.ceil(count / math.ceil(count / _fitting(inches, len(labels))))
        rows += [(panel, panel.groups[n : n + across], across) for n in range(0, count, across)]

    def draw(canvas: matplotlib.figure.Figure) -> None:
        from matplotlib.patches import Patch

        every = [group for panel in panels for group in panel.groups]
        papers = figures.paper_looks(mark[0] for group in every for mark in group.marks)
        names = [[group.label for group in groups] for _, groups, _ in rows]
        for index, (panel, groups, across) in enumerate(rows):
            axes, pitch = canvas.add_subplot(len(rows), 1, index + 1), (inches - _MARGIN) / across
            axes.set_xlim(-0.5, across - 0.5)
            _draw_row(axes, panel, groups, labels, pitch, papers)
            if names[index : index + 1] == names[index + 1 : index + 2]:
                axes.set_xticks([])
            else:
                figures.grow(canvas, _name_groups(axes, groups, pitch))
        canvas.align_ylabels()
        looks = distinct(labels)
        gaps = [bar for group in every for bar in group.bars.values() if isinstance(bar, Gap)]
        keys = [(Patch(**looks[label].bar), label) for label in labels]
        figures.legend(canvas, [*keys, *figures.gap_keys(gaps), *figures.paper_keys(papers)])

    height = _ROW_HEIGHT * len(rows) + 0.3 * (len(rows) == 1)
    return Figure(name, (inches, height), draw, title, caption)
