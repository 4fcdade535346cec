"""The reasons not to take turns. Each is a phrase that completes "it", and "" is no reason."""

import math
from collections.abc import Mapping
from statistics import fmean

from allocbench.measure.cost.turns import figures
from allocbench.model.allocators import BASELINE
from allocbench.model.cost import SCORE, BenchmarkCase, CostSample, Driver

_SHORTEST_SECONDS = 0.05
_LOAD_OVERHEAD = (-0.05, 0.2)  # as shares of the load's time
# A program that runs until a deadline gets half its usual time or less. Others take longer.
_LEAST_TRIAL_SHARE = 0.8
HURRIED = "goes by the clock, and so does less work when it is paused"

Samples = Mapping[str, CostSample]  # by label


def in_manifest(case: BenchmarkCase) -> str:
    """Return a reason that even `--timing turns` gives way to."""
    if case.driver is Driver.SPEC:
        return "runs in a folder that SPEC gives to one run at a time"
    if server := case.details.server:
        if server.port:
            return "listens on a fixed port"
        if server.fixed_rate:
            return "is loaded at a fixed rate"
        if not server.requests or case.metrics[SCORE].better != "higher":
            return "has no count of requests from which to work out its score"
    elif any(metric.pattern for metric in case.metrics.values()):
        return "reports figures of its own, which may come from its clock"
    return ""


def in_score(alone: Samples) -> str:
    """Return such a reason if a server's score is not its requests over the time of the load."""
    least, most = _LOAD_OVERHEAD
    share = figures.load_overhead(alone[BASELINE]) / figures.seconds(alone[BASELINE])
    if least <= share <= most:
        return ""
    return "has a very short load, or a score other than its load's requests a second"


def in_length(seconds: float | None) -> str:
    too_short = seconds is not None and seconds < _SHORTEST_SECONDS
    return "ends too soon to be divided into turns" if too_short else ""


def in_outcome(alone: Samples, trial: Samples, output_varies: bool) -> str:
    for label, sample in trial.items():
        if not sample.ok:
            return f"failed in a trial of turns, under {label} ({sample.detail})"
        differs = sample.output != alone[label].output and not output_varies
        if differs or set(sample.deaths) - set(alone[label].deaths):
            return f"gave another result in a trial of turns, under {label}"
    return ""


def is_hurried(alone: Samples, trial: Samples) -> bool:
    shares = [figures.seconds(trial[label]) / figures.seconds(alone[label]) for label in trial]
    return fmean(map(math.log, shares)) < math.log(_LEAST_TRIAL_SHARE)
