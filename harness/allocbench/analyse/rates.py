"""Protection rates and their intervals, from counts of outcomes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist

from allocbench.analyse.stats import CONFIDENCE
from allocbench.render.report import Cell, Tone

COUNTS = ("trials", "detected", "faulted", "harmless", "missed", "crashed", "invalid")
RATES = ("rate", "ci_low", "ci_high", "stop_rate", "stop_ci_low", "stop_ci_high")
COLUMNS = (*COUNTS, *RATES, "late")
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


@dataclass(frozen=True)
class Rate:
    value: float
    low: float
    high: float


def wilson(successes: int, trials: int) -> Rate:
    """Wilson's score interval, which stays honest at 0% and 100%."""
    share, weight = successes / trials, _Z**2 / trials
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * (share * (1 - share) + weight / 4)) / (1 + weight)
    low = centre - margin if successes > 0 else 0.0
    return Rate(share, low, centre + margin if successes < trials else 1.0)


def share_of(counts: Mapping[str, int], *outcomes: str) -> Rate | None:
    """Over the valid trials, if there are any."""
    valid = counts["trials"] - counts["invalid"]
    return wilson(sum(counts[outcome] for outcome in outcomes), valid) if valid else None


def stop_rate(counts: Mapping[str, int]) -> Rate | None:
    return share_of(counts, "detected", "faulted")


def rate(counts: Mapping[str, int]) -> Rate | None:
    return share_of(counts, "detected", "faulted", "harmless")


def columns(counts: Mapping[str, int]) -> dict[str, float | None]:
    """The outcome columns of a CSV report."""
    figures: list[float | None] = []
    for found in (rate(counts), stop_rate(counts)):
        figures += [found.value, found.low, found.high] if found else [None] * 3
    return {**counts, **dict(zip(RATES, figures, strict=True))}


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    rounded = round(100 * share)
    return f"{min(max(rounded, int(share > 0)), 100 - (share < 1))}%"


def tone(stopped: float, survived: float) -> Tone:
    return "good" if stopped >= 0.95 else "bad" if survived < 0.5 else "plain"


def cell(found: Rate | None) -> Cell:
    if found is None:
        return Cell("invalid", tone="failed")
    return Cell(percent(found.value), f"{percent(found.low)[:-1]}–{percent(found.high)[:-1]}")
