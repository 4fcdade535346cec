"""The cases, jobs and samples of `allocbench protect`."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from allocbench.model.numbers import Number, Positive
from allocbench.model.plan import Job, Plan
from allocbench.model.runs import Run
from allocbench.model.samples import Sample
from allocbench.model.trials import BatchSample, TrialRules

MODEL_LABEL = "s2malloc:model"  # s2malloc with the options that its paper's analysis assumes
# This outlasts the quarantines of rampart and hardened_malloc.
ATTACK_BUDGET = 50_000


class Part(StrEnum):
    PROBES = "probes"
    PERSISTENT = "persistent"
    LAYOUT = "layout"
    GAME = "game"
    MODEL = "model"  # the game, played against MODEL_LABEL
    SECURITY_PROGRAMS = "mimalloc-bench"
    JULIET = "juliet"


class LayoutMeasure(StrEnum):
    """docs/protection.md defines each measure."""

    ENTROPY = "entropy"
    REUSE_DELAY = "reuse_delay"
    IMMEDIATE_REUSE = "immediate_reuse"
    ADJACENCY = "adjacency"
    GUARD_DENSITY = "guard_density"
    SIZE_FROM_NEIGHBOURS = "size_from_neighbours"
    SIZE_FROM_ALIGNMENT = "size_from_alignment"


@dataclass(frozen=True)
class ProbeCase:
    part: Part
    group: str  # the bug class of a probe or attacker, a Juliet case's CWE, or else the part
    about: str
    probe: str = ""  # its name in the probe program, or the path of another suite's program
    sprays: bool = False
    model: str = ""  # the strategy of `allocbench.s2model` that a game corresponds to


class ProtectSettings(TrialRules, frozen=True, kw_only=True):
    rounds: Positive  # the length of a game


class ProbeSpec(Struct, frozen=True, omit_defaults=True):
    part: Part
    size: Positive | None
    trials: Positive
    spray: Positive | None = None
    budget: Positive | None = None  # the allocations that a persistent attacker may make


class LayoutSample(Sample):
    metrics: dict[LayoutMeasure, Number] = {}  # the means of `per_process`
    per_process: dict[LayoutMeasure, Annotated[list[Number], Meta(min_length=1)]] = {}


ProtectJob = Job[ProbeSpec]
ProtectPlan = Plan[ProbeCase, ProtectSettings, ProbeSpec]
ProtectRun = Run[ProbeCase, ProtectSettings, ProbeSpec, BatchSample | LayoutSample]
