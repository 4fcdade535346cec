"""Which figures a `protect` run has."""

from collections.abc import Sequence
from dataclasses import replace

from allocbench.kinds.protect import games
from allocbench.kinds.protect.catalogue import GAME, PROBES
from allocbench.kinds.protect.matrix import LEVELS, Matrix
from allocbench.plan import Sample
from allocbench.render.report import Figure


def figures(
    samples: Sequence[Sample],
    labels: list[str],
    rounds: int,
    comparisons: list[games.Comparison],
    width: float | None = None,
) -> list[Figure]:
    found = []
    if probes := [sample for sample in samples if sample["part"] == PROBES]:
        matrix = Matrix(probes, labels)
        found += [replace(matrix.figure(by, width), detail=by == "probe") for by in LEVELS]
    if played := [sample for sample in samples if sample["part"] == GAME]:
        found += [games.figure(played, rounds, outcome, width) for outcome in games.OUTCOMES]
    if comparisons:
        found.append(games.model_figure(comparisons, width))
    return found
