"""A batch of trials of one heap bug, as `protect` and `cve replay` both store it."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

from msgspec import Struct, field

from allocbench.model.numbers import Count, Number
from allocbench.model.samples import Sample


class Outcome(StrEnum):
    """How one trial ended. docs/protection.md defines each outcome."""

    DETECTED = "detected"
    FAULTED = "faulted"
    HARMLESS = "harmless"
    MISSED = "missed"
    CRASHED = "crashed"
    INVALID = "invalid"


STOPPED = (Outcome.DETECTED, Outcome.FAULTED)
SURVIVED = (*STOPPED, Outcome.HARMLESS)


class GuardMethod(StrEnum):
    """How a plugin's core makes pages inaccessible, whichever method its options asked for."""

    MARKERS = "markers"
    MPROTECT = "mprotect"


class TrialRules(Struct, frozen=True, kw_only=True):
    """The settings by which every trial of a plan is run and judged."""

    timeout: Number = 10
    memory_mib: Count = 2048
    drain_ms: Count = 0
    diagnostic: str = ""


class Counts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An absent outcome reads as 0. A default from a factory is written out all the same."""

    trials: Count
    detected: Count = field(default_factory=int)
    faulted: Count = field(default_factory=int)
    harmless: Count = field(default_factory=int)
    missed: Count = field(default_factory=int)
    crashed: Count = field(default_factory=int)
    invalid: Count = field(default_factory=int)
    late: Count  # missed trials that were stopped afterwards
    own_rule: Count | None = None  # trials that passed by mimalloc-bench's own rule

    @staticmethod
    def of(outcomes: Mapping[Outcome, int], late: int = 0) -> "Counts":
        counts = {str(outcome): outcomes.get(outcome, 0) for outcome in Outcome}
        return Counts(trials=sum(counts.values()), late=late, **counts)

    def __getitem__(self, outcome: Outcome) -> int:
        return int(getattr(self, outcome))

    @property
    def valid(self) -> int:
        return self.trials - self.invalid


class Ending(Struct, frozen=True):
    """One way in which trials ended, and how many ended so."""

    outcome: Outcome
    ending: str
    count: Count


class BatchSample(Sample, kw_only=True):
    metrics: Counts
    endings: Sequence[Ending] = ()
    guard_method: GuardMethod | None = None  # only plugins say which they use
    # For a game: how many games the allocator stopped, and the attacker won, in each round.
    stops: list[tuple[Count, Count]] | None = None
    wins: list[tuple[Count, Count]] | None = None
