"""The cases, jobs and samples of `allocbench check`."""

from dataclasses import dataclass
from enum import StrEnum

from msgspec import Struct

from allocbench.model.numbers import Count, Number
from allocbench.model.plan import Plan
from allocbench.model.runs import Run
from allocbench.model.samples import Sample


class Level(StrEnum):
    MUST = "must"
    COMPATIBLE = "glibc-compatible"
    RECORDED = "recorded"


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    SKIPPED = "skipped"
    INVALID = "invalid"  # another allocator than the named one served the case
    RECORDED = "recorded"  # the case is not graded, whatever happened


@dataclass(frozen=True)
class CheckCase:
    """workloads/contract/cases.toml explains the fields."""

    topic: str
    level: Level
    expected: str
    unit: str
    cxx: bool
    native: bool
    thorough: bool


class CheckSettings(Struct, frozen=True):
    timeout: Number
    skipped: dict[str, str]  # by case: why it cannot be run here
    left_out: Count  # the number of cases that only --thorough runs


class CheckSpec(Struct, frozen=True):
    """It is empty, because a case has only one job for each allocator."""


class Measurement(Struct, frozen=True):
    value: Number  # in the case's unit


class CheckSample(Sample, kw_only=True):
    verdict: Verdict
    observed: str
    metrics: Measurement | None = None


CheckPlan = Plan[CheckCase, CheckSettings, CheckSpec]
CheckRun = Run[CheckCase, CheckSettings, CheckSpec, CheckSample]
