"""The types of what `cve replay` stores, which the store checks on reading."""

from typing import TypedDict

from allocbench.cves.manifest import Case
from allocbench.plan import Job, Sample
from allocbench.store import batches
from allocbench.store.schema import Count


class Settings(TypedDict):
    trials: Count
    unavailable: dict[str, str]


class Spec(TypedDict):
    variant: str


CASE, SETTINGS, SPEC, SAMPLE = Case, Settings, Spec, batches.Batch


def problem(job: Job, sample: Sample) -> str | None:
    return batches.problem(sample) or (None if sample.get("endings") else "it has no endings")
