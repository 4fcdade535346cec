"""The types of what `run` stores, which the store checks on reading."""

from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from allocbench.kinds.run import passes
from allocbench.plan import Job, Sample
from allocbench.store.schema import AnySample, Count, Number
from allocbench.suites.model import Case, Metric, Output


@dataclass(frozen=True, kw_only=True)
class StoredCase(Case):
    """With no default for what decides the meaning of its samples."""

    size: str = field()
    threads: int = field()
    params: dict[str, str] = field()
    outputs: list[Output] = field()
    metrics: dict[str, Metric] = field()


class Settings(TypedDict):
    rounds: NotRequired[dict[str, Count]]
    precision: NotRequired[Number | None]
    budget: NotRequired[Number]
    fewest: NotRequired[Count]
    control: NotRequired[bool]


Spec = TypedDict("Spec", {"pass": str, "block": Count})


class RunSample(AnySample, total=False):
    output: str
    timeline: list[tuple[Number, Number]]
    series: dict[str, list[tuple[Number, Number, Number]]]
    watched_max_rss: Number
    unavailable: str
    notes: list[str]


CASE, SETTINGS, SPEC, SAMPLE = StoredCase, Settings, Spec, RunSample


def problem(job: Job, sample: Sample) -> str | None:
    if sample["status"] == "ok" and job.spec["pass"] == passes.TIME and not sample.get("metrics"):
        return "a timed sample has no metrics"
    return None
