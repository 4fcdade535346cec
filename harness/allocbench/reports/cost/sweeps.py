"""Cost against the value of an option, for allocators that differ in nothing else."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from allocbench.model.allocators import Allocator
from allocbench.render.figures import Gap
from allocbench.render.lines import Axis, Curve, Panel
from allocbench.render.report import Figure
from allocbench.reports.cost import curves, points
from allocbench.reports.cost.points import Points
from allocbench.stats.interval import Interval


def _settings(allocator: Allocator) -> dict[str, str]:
    return allocator.options | {f"env.{name}": v for name, v in allocator.variables.items()}


def families(allocators: Mapping[str, Allocator], option: str) -> dict[str, dict[str, str]]:
    """Return each set of allocators that differ only in this option, as names by its value."""
    alike: dict[object, dict[str, str]] = defaultdict(dict)
    for name, allocator in allocators.items():
        if option in (settings := _settings(allocator)):
            value = settings.pop(option)
            alike[allocator.name, *sorted(settings.items())][value] = name
    setting = re.compile(rf"(?<=[:,]){re.escape(option)}=[^,]*,?")
    return {
        setting.sub("", next(iter(family.values()))).rstrip(":,"): family
        for family in alike.values()
        if len(family) > 1
    }


def swept_options(allocators: Mapping[str, Allocator]) -> list[str]:
    """Return the options that took three values or more, and so are worth a curve."""
    options = dict.fromkeys(option for each in allocators.values() for option in _settings(each))
    return [o for o in options if any(len(f) > 2 for f in families(allocators, o).values())]


def drawn(runs: Sequence[Points]) -> dict[str, Allocator]:
    everyone = ((run, each) for run in runs for each in run.analysis.run.plan.allocators)
    return {each.label: each for run, each in everyone if each.label in run.labels}


def _value(setting: object) -> float | str:
    number = curves.as_number(setting)
    return str(setting) if number is None else number


class Steps:
    """An option's values along an axis. They are evenly spaced, as many are 0 or a power of two."""

    def __init__(self, settings: Iterable[object]) -> None:
        texts = {_value(setting): str(setting) for setting in settings}
        order = sorted(texts, key=lambda value: (isinstance(value, str), value))
        self._places = {value: x for x, value in enumerate(order)}
        self.ticks: dict[float, str] = {x: texts[value] for value, x in self._places.items()}

    def place(self, setting: object) -> int:
        return self._places[_value(setting)]

    def curve(self, family: Mapping[str, str], found: Mapping[str, Interval | Gap | None]) -> Curve:
        names = sorted((self.place(text), name) for text, name in family.items())
        return [(x, found.get(name)) for x, name in names]


def figures(runs: Sequence[Points], option: str, metric: str = "time") -> list[Figure]:
    if not (swept := families(drawn(runs), option)):
        return []
    view = runs[0].view
    cited = (x for each in view.published for x in each.values)
    steps = Steps([*cited, *(text for family in swept.values() for text in family)])
    published = [
        replace(each, values={steps.place(x): y for x, y in each.values.items()})
        for each in view.published
    ]
    panels = []
    for group in points.groups(runs, metric):
        found = group.bars | {view.baseline: Interval(1)}
        lines = {name: steps.curve(family, found) for name, family in swept.items()}
        what = f"{points.metric_name(metric, capital=True)} vs {view.baseline}"
        panels.append(Panel(group.label, what, lines, ticks=steps.ticks))
    runs = [replace(run, view=replace(view, published=published)) for run in runs]
    title, axis = f"{points.metric_name(metric)} against {option}", Axis(option, y="ratio")
    return curves.paged(runs, f"sweep-{option}", panels, axis, title, curves.INTERVALS)
