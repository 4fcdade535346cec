"""A batch of trials, as `protect` and `cve replay` both store it."""

from typing import NotRequired, TypedDict

from allocbench.execute.outcomes import OUTCOMES
from allocbench.plan import Sample
from allocbench.store.schema import AnySample, Count


class Ending(TypedDict):
    outcome: str
    ending: str
    count: Count


class Batch(AnySample):
    endings: NotRequired[list[Ending]]


def problem(sample: Sample) -> str | None:
    counts = sample.get("metrics", {})
    for name in ("trials", *OUTCOMES, "late"):
        if type(counts.get(name)) is not int or counts[name] < 0:
            return f"metrics.{name} is missing, or is not a count"
    if sum(counts[outcome] for outcome in OUTCOMES) != counts["trials"]:
        return "the outcomes do not add up to the trials"
    if sample["status"] != "ok" and "detail" not in sample:
        return "a void batch has no detail"
    return None
