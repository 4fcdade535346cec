"""Says how the cases of a run were timed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from allocbench.measure.cost.analysis import CostAnalysis
from allocbench.model.cost import Timing

_MIXED = "mixed"


def timing_of(analysis: CostAnalysis, keys: Iterable[str]) -> str:
    methods = {analysis.timing(key).value for key in keys}
    return methods.pop() if len(methods) == 1 else _MIXED


def in_words(analysis: CostAnalysis, keys: Iterable[str]) -> str:
    """Return the end of the title of a table that has these cases' times."""
    words = {Timing.TURNS.value: ", in turns", _MIXED: ", some in turns"}
    return words.get(timing_of(analysis, keys), "")


def notes(analysis: CostAnalysis, names: dict[str, str]) -> Iterator[str]:
    by_obstacle = defaultdict(list)
    corrections = []
    for key, name in names.items():
        if analysis.timing(key) is Timing.TURNS:
            found = ((analysis.shown(key, a, "time").logs, a) for a in analysis.others)
            corrections += [(abs(logs.correction), a, name) for logs, a in found if logs]
        elif obstacle := analysis.obstacle(key):
            by_obstacle[obstacle].append(name)
    for obstacle, own in by_obstacle.items():
        which = "it" if len(own) == 1 else "each"
        yield f"Timed serially, because {which} {obstacle}: {', '.join(own)}."
    if corrections:
        largest, label, name = max(corrections)
        yield (
            "The allocators took turns, and absolute figures are from undisturbed runs. Ratios are "
            f"corrected for the bias of turns, by at most {math.expm1(largest):.1%} "
            f"({label} on {name})."
        )
