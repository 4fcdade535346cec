"""The cases, jobs and samples of `allocbench cve replay` and `allocbench cve verify`."""

from dataclasses import dataclass
from enum import StrEnum

from msgspec import Struct

from allocbench.model.numbers import Count
from allocbench.model.plan import Plan
from allocbench.model.runs import Run
from allocbench.model.samples import Sample
from allocbench.model.trials import BatchSample, TrialRules


class CveKind(StrEnum):
    REAL = "real"  # the vulnerable release itself
    MODEL = "model"  # a small program of ours with the same error


@dataclass(frozen=True)
class CveCase:
    """The contents of a case.toml. A run stores them, so its report needs no other file."""

    id: str
    folder: str  # a portable path
    kind: CveKind
    software: str
    version: str
    bug_class: str
    cause: str
    sources: list[str]
    papers: list[str]
    verdicts: dict[str, str]
    error: str
    function: str
    variants: dict[str, dict[str, int]]
    generic: bool
    converted: bool
    under_glibc: str
    vulnerable: list[str]
    fixed: list[str]
    fixed_status: int
    command: list[str]
    libraries: list[str]
    inputs: dict[str, str]  # in hexadecimal
    env: dict[str, str]
    private_allocator: dict[str, str]
    marker: bool
    accesses: list[str]
    vulnerable_status: int = 0
    program: str = ""  # models that give the same name here are one program, and count once

    @property
    def real(self) -> bool:
        return self.kind is CveKind.REAL

    def attempts(self, variant: str) -> tuple[int, int]:
        """Return how often a variant repeats the bug, and how many victims each attempt has."""
        given = self.variants.get(variant, {})
        return given.get("rounds", 1), given.get("spray", 1)

    def longest_overrun(self, variant: str) -> int:
        """Return the most bytes by which a variant overflows, or 0 if its length is fixed."""
        return self.variants.get(variant, {}).get("longest_overrun", 0)

    @property
    def counted_variant(self) -> str:
        """The variant that stands for the case in totals. One length could favour one design."""
        return next(filter(self.longest_overrun, self.variants), "")


class CveSettings(TrialRules, frozen=True, kw_only=True):
    prefixes: dict[str, list[str]] = {}  # by case: where its vulnerable and fixed releases are
    unavailable: dict[str, str]  # by case: why it cannot be run


class ReplaySettings(CveSettings, frozen=True, kw_only=True):
    trials: Count


class ReplaySpec(Struct, frozen=True):
    variant: str


class Verification(StrEnum):
    """One of the things that `cve verify` shows about a case."""

    ERROR = "error"  # valgrind finds the claimed error
    FIX = "fix"  # valgrind finds nothing in the fixed code
    FAILURE = "failure"  # a model crashes or loses its marker under glibc
    NO_ALARM = "no alarm"  # the fixed code runs cleanly under an allocator


class VerifySpec(Struct, frozen=True):
    check: Verification


class VerifySample(Sample, kw_only=True):
    observed: str


ReplayPlan = Plan[CveCase, ReplaySettings, ReplaySpec]
ReplayRun = Run[CveCase, ReplaySettings, ReplaySpec, BatchSample]
VerifyPlan = Plan[CveCase, CveSettings, VerifySpec]
VerifyRun = Run[CveCase, CveSettings, VerifySpec, VerifySample]
