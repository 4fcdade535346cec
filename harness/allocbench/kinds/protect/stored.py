"""The types of what `protect` stores, which the store checks on reading."""

from typing import Annotated, NotRequired, TypedDict

from msgspec import Meta

from allocbench.kinds.protect import layout
from allocbench.kinds.protect.catalogue import GAME, LAYOUT, MODEL, Case
from allocbench.plan import Job, Sample
from allocbench.store import batches
from allocbench.store.schema import Count, Number, Positive


class Settings(TypedDict):
    rounds: Positive


class Spec(TypedDict):
    part: str
    size: Positive | None
    trials: Positive
    spray: NotRequired[Positive]


class ProtectSample(batches.Batch, total=False):
    stops: list[tuple[Count, Count]]
    wins: list[tuple[Count, Count]]
    per_process: dict[str, Annotated[list[Number], Meta(min_length=1)]]


CASE, SETTINGS, SPEC, SAMPLE = Case, Settings, Spec, ProtectSample


def problem(job: Job, sample: Sample) -> str | None:
    part = job.spec["part"]
    needed = {LAYOUT: ["per_process", "metrics"], GAME: ["stops", "wins"], MODEL: ["stops", "wins"]}
    for key in needed.get(part, ()) if sample["status"] == "ok" else ():
        if key not in sample:
            return f"the sample has no {key}"
    if unknown := sample.get("per_process", {}).keys() - layout.MEASURES.keys():
        return f"unknown measure '{min(unknown)}'"
    if part != LAYOUT:
        return batches.problem(sample)
    if missing := sample.get("per_process", {}).keys() - sample.get("metrics", {}).keys():
        return f"metrics.{min(missing)} is missing"
    return None if sample["status"] == "ok" or "detail" in sample else "a failure has no detail"
