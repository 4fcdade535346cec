"""The types of what `check` stores, which the store checks on reading."""

from typing import TypedDict

from allocbench.kinds.check import contract
from allocbench.plan import Job, Sample
from allocbench.store.schema import AnySample, Count, Number

_VERDICTS = (contract.PASS, contract.FAIL, contract.INVALID, contract.SKIPPED, contract.RECORDED)


class Settings(TypedDict):
    timeout: Number
    skipped: dict[str, str]
    left_out: Count


class CheckSample(AnySample):
    verdict: str
    observed: str


CASE, SETTINGS, SPEC, SAMPLE = contract.Case, Settings, dict, CheckSample


def problem(job: Job, sample: Sample) -> str | None:
    if "metrics" in sample and "value" not in sample["metrics"]:
        return "metrics.value is missing"
    return None if sample["verdict"] in _VERDICTS else f"unknown verdict '{sample['verdict']}'"
