"""Cost against the value of an option, for allocators that differ in nothing else."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from allocbench.model.allocators import Allocator
from allocbench.render.lines import Axis, Panel
from allocbench.render.report import Figure
from allocbench.reports.cost import curves, points
from allocbench.reports.cost.points import Points
from allocbench.stats.interval import Interval


def _settings(allocator: Allocator) -> dict[str, str]:
    return allocator.options | {f"env.{name}": v for name, v in allocator.variables.items()}


def _sweeps(runs: Sequence[Points], option: str) -> list[dict[str, str]]:
    """Return each set of allocators that differ only in this option, as labels by its value."""
    families: dict[object, dict[str, str]] = defaultdict(dict)
    for run in runs:
        for allocator in run.analysis.run.plan.allocators:
            settings = _settings(allocator)
            if option in settings and allocator.label in run.labels:
                value = settings.pop(option)
                families[allocator.name, *sorted(settings.items())][value] = allocator.label
    return [family for family in families.values() if len(family) > 1]


def swept_options(runs: Sequence[Points]) -> list[str]:
    """Return the options that took three values or more, and so are worth a curve."""
    allocators = [each for run in runs for each in run.analysis.run.plan.allocators]
    options = dict.fromkeys(option for each in allocators for option in _settings(each))
    return [option for option in options if any(len(f) > 2 for f in _sweeps(runs, option))]


def _value(setting: object) -> float | str:
    number = curves.as_number(setting)
    return str(setting) if number is None else number


def figures(runs: Sequence[Points], option: str, metric: str = "time") -> list[Figure]:
    if not (swept := _sweeps(runs, option)):
        return []
    view = runs[0].view
    texts = {_value(x): str(x) for each in view.published for x in each.values}
    texts |= {_value(text): text for family in swept for text in family}
    order = sorted(texts, key=lambda value: (isinstance(value, str), value))
    # Evenly spaced, since an option's values are often 0 and then powers of two.
    places = {value: x for x, value in enumerate(order)}
    published = [
        replace(each, values={places[_value(x)]: y for x, y in each.values.items()})
        for each in view.published
    ]
    setting = re.compile(rf"(?<=[:,]){re.escape(option)}=[^,]*,?")
    panels = []
    for group in points.groups(runs, metric):
        panel = Panel(group.name, f"{points.metric_name(metric, capital=True)} vs {view.baseline}")
        panel.ticks = {x: texts[value] for value, x in places.items()}
        found = group.bars | {view.baseline: Interval(1)}
        for family in swept:
            name = setting.sub("", next(iter(family.values()))).rstrip(":,")
            labels = sorted((places[_value(text)], label) for text, label in family.items())
            panel.curves[name] = [(x, found.get(label)) for x, label in labels]
        panels.append(panel)
    runs = [replace(run, view=replace(view, published=published)) for run in runs]
    title, axis = f"{points.metric_name(metric)} against {option}", Axis(option, y="ratio")
    return curves.paged(runs, f"sweep-{option}", panels, axis, title, curves.INTERVALS)
