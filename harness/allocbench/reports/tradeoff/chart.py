"""The chart of a ranking: time, and memory, against protection."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from allocbench.model.allocators import BASELINE
from allocbench.render import figures
from allocbench.render.report import Figure
from allocbench.render.styles import Style, distinct
from allocbench.reports.tradeoff.model import Candidate, Rank, RankBy, Ranking
from allocbench.stats.interval import Interval

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

_Box = tuple[float, float, float, float]  # left, bottom, right, top; in points
_Size = tuple[float, float]
_PANELS = {"time": "Time", "memory": "Peak memory"}
_AXES = {RankBy.DEFEATED: "Persistent attackers defeated", RankBy.STOPPED: "Probes stopped"}
_HEIGHT, _STACKED_BELOW = 2.8, 5  # inches
_FONT, _LETTERS_IN_LINE, _RING = 6.5, 22, 6
_PLACES = [(side, row) for row in (1, -1, 0, 2, -2, 3, -3, 4, -4, 5, -5) for side in (1, -1)]
_RINGS = {Rank.BEST: "-", Rank.PERHAPS: ":"}
_MOST_TICKS = 7
_CAPTION = (
    "Up and to the left is better. A ring marks a best trade-off, dotted if that rests on noise; "
    "a hollow marker is not ranked. Lines are 95% intervals, cut off at the edge."
)


def _name(candidate: Candidate) -> str:
    dagger = "†" * (candidate.origin == "reimplementation")
    return figures.legible(candidate.name, _LETTERS_IN_LINE) + dagger


def _ticks(low: float, high: float) -> list[float]:
    from matplotlib.ticker import MaxNLocator

    if high / low < 3:
        even = MaxNLocator(_MOST_TICKS, steps=[1, 2, 2.5, 5]).tick_values(low, high)
        return [tick for tick in even if low <= tick <= high]
    for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        every = (step * 10.0**power for power in range(-4, 9) for step in steps)
        if len(ticks := [tick for tick in every if low <= tick <= high]) <= _MOST_TICKS:
            break
    return ticks


def _overlap(one: _Box, other: _Box) -> float:
    width = min(one[2], other[2]) - max(one[0], other[0])
    return max(width, 0) * max(min(one[3], other[3]) - max(one[1], other[1]), 0)


def _label(axes: Axes, points: list[tuple[Candidate, float, float]], inches: _Size) -> None:
    """Each name takes the nearest place that is free of markers and of other names."""
    width, height = (side * 72 for side in inches)
    to_panel = axes.transScale + axes.transLimits
    spots = [to_panel.transform((x, y)) * (width, height) for _, x, y in points]
    taken: list[_Box] = [(x - _RING, y - _RING, x + _RING, y + _RING) for x, y in spots]
    for (candidate, *point), (x, y) in zip(points, spots, strict=True):
        text = _name(candidate)
        length = figures.inches(text) * 72 * (1.08 if candidate.best else 0.95)
        half, choices = (text.count("\n") + 1) * _FONT * 0.6, []
        for order, (side, row) in enumerate(_PLACES):
            dx, dy = side * (_RING + 1), row * _FONT * (0.9 if abs(row) == 1 else 1.1)
            left, right = sorted((x + dx, x + dx + side * length))
            box = (left, y + dy - half, right, y + dy + half)
            outside = _overlap(box, box) - _overlap(box, (0, 0, width, height))
            clash = 3 * outside + sum(_overlap(box, other) for other in taken)
            choices.append((clash + order, box, dx, dy, row))
        _, box, dx, dy, row = min(choices)
        taken.append(box)
        leader = {"arrowstyle": "-", "lw": 0.4, "color": "0.5", "shrinkA": 0, "shrinkB": 4}
        axes.annotate(
            text,
            (point[0], point[1]),
            (dx, dy),
            textcoords="offset points",
            ha="left" if dx > 0 else "right",
            va="center",
            size=_FONT,
            weight="bold" if candidate.best else "normal",
            color="0.1" if candidate.best else "0.3",
            bbox={"fc": "white", "ec": "none", "alpha": 0.75, "pad": 0.3},
            zorder=2.5,
            arrowprops=leader | {"relpos": (dx < 0, 0.5)} if abs(row) > 1 else None,
        ).set_in_layout(False)


def _mark(axes: Axes, candidate: Candidate, look: Style, cost: Interval, share: Interval) -> None:
    x, y = cost.value, share.value
    if cost.low is not None and cost.high is not None:
        axes.plot([cost.low, cost.high], [y, y], color=look.colour, lw=0.7, alpha=0.6)
    if share.low is not None and share.high is not None:
        axes.plot([x, x], [share.low, share.high], color=look.colour, lw=0.7, alpha=0.6)
    face = look.colour if candidate.ranked else "white"
    axes.plot(x, y, marker=look.marker, ms=4.5, color=look.colour, mfc=face, zorder=3)
    if dashes := _RINGS.get(candidate.verdict):
        axes.scatter(x, y, (2 * _RING - 2) ** 2, fc="none", ec="0.1", lw=0.6, ls=dashes, zorder=3)


def _panel(axes: Axes, candidates: list[Candidate], metric: str, inches: _Size) -> None:
    looks, points = distinct(candidate.name for candidate in candidates), []
    for candidate in candidates:
        cost, share = getattr(candidate, metric), candidate.protection
        assert share
        _mark(axes, candidate, looks[candidate.name], cost, share)
        points.append((candidate, cost.value, share.value))
    # By the estimates, so that one wild interval does not squeeze everything else together.
    least, most = min(1, *(x for _, x, _ in points)), max(1, *(x for _, x, _ in points))
    margin = math.exp(max(0.16 * math.log(most / least), 0.05))
    low, high = least / margin, most * margin
    top = min(math.ceil(max(y for _, _, y in points) * 5 + 0.5) * 20, 100)
    axes.set(xscale="log", xlim=(low, high), ylim=(-0.0007 * top, 0.0108 * top))
    ticks = _ticks(low, high)
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.minorticks_off()
    percents = range(0, top + 1, 20 if top > 60 else 10)
    axes.set_yticks([percent / 100 for percent in percents], [f"{p}%" for p in percents])
    axes.set_xlabel(f"{_PANELS[metric]} against {BASELINE} (log scale)")
    axes.axvline(1, color="0.6", lw=0.5, zorder=1)
    axes.grid()
    _label(axes, points, inches)


def figure(ranked: Ranking) -> Figure | None:
    candidates = [candidate for candidate in ranked.candidates if candidate.complete]
    if not candidates:
        return None

    def draw(canvas: matplotlib.figure.Figure) -> None:
        width, height = canvas.get_size_inches()
        across = len(_PANELS) if width >= _STACKED_BELOW else 1
        canvas.set_figheight(height * len(_PANELS) / across)
        panels = canvas.subplots(len(_PANELS) // across, across, sharey=True)
        # The layout is not settled yet, so this is an estimate, on the small side.
        inches = ((width - 0.6) / across, height - 0.45)
        for axes, metric in zip(panels, _PANELS, strict=True):
            _panel(axes, candidates, metric, inches)
            axes.set_ylabel(_AXES[ranked.rank_by] if across == 1 or axes is panels[0] else "")

    caption = _CAPTION
    if any(candidate.origin == "reimplementation" for candidate in candidates):
        caption += " † Re-implemented from its paper."
    if absent := [candidate.name for candidate in ranked.candidates if not candidate.complete]:
        caption += f" Not drawn, for want of cost or protection: {', '.join(absent)}."
    return Figure(
        "tradeoff",
        (figures.PAGE, _HEIGHT),
        draw,
        f"Cost against protection: {ranked.name}",
        caption,
    )
