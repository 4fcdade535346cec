"""The types of what `cve verify` stores, which the store checks on reading."""

from typing import TypedDict

from allocbench.cves.manifest import Case
from allocbench.plan import Job, Sample
from allocbench.store.schema import AnySample


class Settings(TypedDict):
    unavailable: dict[str, str]


class Spec(TypedDict):
    check: str


class Finding(AnySample):
    observed: str


CASE, SETTINGS, SPEC, SAMPLE = Case, Settings, Spec, Finding


def problem(job: Job, sample: Sample) -> str | None:
    return None
