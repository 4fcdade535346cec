"""What an option costs and what it buys: time, memory and protection against its value."""

from collections.abc import Iterator

from allocbench.model.allocators import BASELINE
from allocbench.render import lines
from allocbench.render.report import Figure
from allocbench.reports.cost import sweeps
from allocbench.reports.tradeoff.model import Ranking

_COSTS = {"time": "Time", "memory": "Peak memory"}
_SHARES = {"defeated": "Attackers defeated", "stop_rate": "Single bugs stopped"}
_CAPTION = (
    "Costs are geometric means, and shares weigh the bug classes equally. Lines are 95% intervals."
)


def figures(ranked: Ranking, width: float | None = None) -> Iterator[Figure]:
    """Yield a figure for each option that was swept, with a panel for whatever was measured."""
    allocators = {each.name: each.allocator for each in ranked.candidates if each.allocator}
    for option in sweeps.swept_options(allocators):
        families = sweeps.families(allocators, option)
        steps = sweeps.Steps(text for family in families.values() for text in family)
        panels = []
        for figure, title in (_COSTS | _SHARES).items():
            found = {each.name: getattr(each, figure) for each in ranked.candidates}
            curves = {name: steps.curve(family, found) for name, family in families.items()}
            if any(point for curve in curves.values() for _, point in curve):
                panel = lines.Panel(title, f"Ratio to {BASELINE}", curves, ticks=steps.ticks)
                if figure in _SHARES:
                    panel.y, panel.y_label = "share", "%"
                panels.append(panel)
        if panels:
            axis, title = lines.Axis(option, y="ratio"), f"The effect of {option}: {ranked.name}"
            yield lines.figure(f"effect-{option}", panels, axis, width, title, _CAPTION)
