"""The chart of a ranking: time, and memory, against protection."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from allocbench.model.allocators import BASELINE
from allocbench.render import figures, labels
from allocbench.render.report import Figure
from allocbench.render.styles import Style, distinct
from allocbench.reports.tradeoff.model import Candidate, Rank, RankBy, Ranking
from allocbench.stats.interval import Interval

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

_PANELS = {"time": "Time", "memory": "Peak memory"}
_AXES = {RankBy.DEFEATED: "Persistent attackers defeated", RankBy.STOPPED: "Probes stopped"}
_HEIGHT, _STACKED_BELOW = 2.8, 5  # inches
_FONT, _LETTERS_IN_LINE = 6.5, 22
_UNCROWDED, _TALLER_EACH, _TALLEST = 14, 0.09, 5  # allocators, and inches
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


def _extent(candidate: Candidate) -> labels.Point:
    text = _name(candidate)
    width = figures.inches(text) * 72 * _FONT / figures.POINTS * (1.16 if candidate.best else 1)
    return width + 2, (text.count("\n") + 1) * _FONT * 1.25


def _named(candidates: list[Candidate]) -> list[Candidate]:
    if len(candidates) <= labels.MOST_NAMES:
        return candidates
    notable = (each for each in candidates if each.verdict in _RINGS or each.name == BASELINE)
    return sorted(notable, key=lambda each: each.name != BASELINE)[: labels.MOST_NAMES]


def _label(axes: Axes, candidates: list[Candidate], metric: str) -> None:
    """The layout must be settled, because names are placed by the panel's true size."""
    named = _named(candidates)
    candidates = named + [each for each in candidates if each not in named]
    width, height = (pixels * 72 / axes.figure.dpi for pixels in axes.bbox.size)
    points = [(cost.value, share.value) for cost, share in (_spot(c, metric) for c in candidates)]
    spots = (axes.transScale + axes.transLimits).transform(points) * (width, height)
    markers = [(float(x), float(y)) for x, y in spots]
    places = labels.arrange(markers, list(map(_extent, named)), (width, height))
    for candidate, point, (x, y), place in zip(named, points, markers, places, strict=False):
        left, bottom, right, top = place.box
        axes.annotate(
            _name(candidate),
            point,
            ((left + right) / 2 - x, (bottom + top) / 2 - y),
            textcoords="offset points",
            ha="center",
            va="center",
            size=_FONT,
            weight="bold" if candidate.best else "normal",
            color="0.1" if candidate.best else "0.3",
            bbox={"fc": "white", "ec": "none", "alpha": 0.75, "pad": 0.3},
            zorder=2.5,
        ).set_in_layout(False)
        if place.leader:
            xs, ys = zip(*((x / width, y / height) for x, y in place.leader), strict=True)
            axes.plot(xs, ys, transform=axes.transAxes, color="0.45", lw=0.4, zorder=2.7)


def _spot(candidate: Candidate, metric: str) -> tuple[Interval, Interval]:
    assert candidate.protection
    return getattr(candidate, metric), candidate.protection


def _mark(axes: Axes, candidate: Candidate, look: Style, cost: Interval, share: Interval) -> None:
    x, y = cost.value, share.value
    if cost.low is not None and cost.high is not None:
        axes.plot([cost.low, cost.high], [y, y], color=look.colour, lw=0.7, alpha=0.6)
    if share.low is not None and share.high is not None:
        axes.plot([x, x], [share.low, share.high], color=look.colour, lw=0.7, alpha=0.6)
    face = look.colour if candidate.ranked else "white"
    axes.plot(x, y, marker=look.marker, ms=4.5, color=look.colour, mfc=face, zorder=3)
    if dashes := _RINGS.get(candidate.verdict):
        area = (2 * labels.RADIUS - 1) ** 2
        axes.scatter(x, y, area, fc="none", ec="0.1", lw=0.6, ls=dashes, zorder=3)


def _panel(axes: Axes, candidates: list[Candidate], metric: str) -> None:
    looks, points = distinct(candidate.name for candidate in candidates), []
    for candidate in candidates:
        cost, share = _spot(candidate, metric)
        _mark(axes, candidate, looks[candidate.name], cost, share)
        points.append((cost.value, share.value))
    # By the estimates, so that one wild interval does not squeeze everything else together.
    least, most = min(1, *(x for x, _ in points)), max(1, *(x for x, _ in points))
    margin = math.exp(max(0.16 * math.log(most / least), 0.05))
    low, high = least / margin, most * margin
    top = min(math.ceil(max(y for _, y in points) * 5 + 0.5) * 20, 100)
    axes.set(xscale="log", xlim=(low, high), ylim=(-0.0007 * top, 0.0108 * top))
    ticks = _ticks(low, high)
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.minorticks_off()
    percents = range(0, top + 1, 20 if top > 60 else 10)
    axes.set_yticks([percent / 100 for percent in percents], [f"{p}%" for p in percents])
    axes.set_xlabel(f"{_PANELS[metric]} against {BASELINE} (log scale)")
    axes.axvline(1, color="0.6", lw=0.5, zorder=1)
    axes.grid()


def figure(ranked: Ranking) -> Figure | None:
    candidates = [candidate for candidate in ranked.candidates if candidate.complete]
    if not candidates:
        return None

    def draw(canvas: matplotlib.figure.Figure) -> None:
        width, height = canvas.get_size_inches()
        across = len(_PANELS) if width >= _STACKED_BELOW else 1
        canvas.set_figheight(height * len(_PANELS) / across)
        panels = canvas.subplots(len(_PANELS) // across, across, sharey=True)
        for axes, metric in zip(panels, _PANELS, strict=True):
            _panel(axes, candidates, metric)
            axes.set_ylabel(_AXES[ranked.rank_by] if across == 1 or axes is panels[0] else "")
        canvas.draw_without_rendering()
        for axes, metric in zip(panels, _PANELS, strict=True):
            _label(axes, candidates, metric)

    caption = _CAPTION
    if any(candidate.origin == "reimplementation" for candidate in candidates):
        caption += " † Re-implemented from its paper."
    if unnamed := len(candidates) - len(_named(candidates)):
        caption += f" There is no room to name {unnamed} of the allocators."
    if absent := [candidate.name for candidate in ranked.candidates if not candidate.complete]:
        caption += f" Not drawn, for want of cost or protection: {', '.join(absent)}."
    height = min(_HEIGHT + _TALLER_EACH * max(len(candidates) - _UNCROWDED, 0), _TALLEST)
    return Figure(
        "tradeoff",
        (figures.PAGE, height),
        draw,
        f"Cost against protection: {ranked.name}",
        caption,
    )
