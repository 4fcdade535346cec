"""The types that each kind of run stores, and the rules that its samples must keep."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from allocbench.model.check import CheckCase, CheckSample, CheckSettings, CheckSpec
from allocbench.model.cost import BenchmarkCase, CostSample, CostSettings, CostSpec, Pass
from allocbench.model.cve import (
    CveCase,
    CveSettings,
    ReplaySettings,
    ReplaySpec,
    VerifySample,
    VerifySpec,
)
from allocbench.model.plan import Kind
from allocbench.model.protect import LayoutSample, Part, ProbeCase, ProbeSpec, ProtectSettings
from allocbench.model.samples import Sample
from allocbench.model.trials import BatchSample, Outcome


@dataclass(frozen=True)
class Schema:
    case: type
    settings: type
    spec: type
    sample: Callable[[Any], type[Sample]]  # gives the type of a job's sample from the job's spec
    # Given a job's spec and its decoded sample, says what is wrong with the sample, if anything.
    problem: Callable[[Any, Any], str] = lambda spec, sample: ""
    # A stored case must have these keys although they have defaults: they give its samples meaning.
    required: tuple[str, ...] = ()


def _run_problem(spec: CostSpec, sample: CostSample) -> str:
    if sample.ok and spec.pass_ is Pass.TIME and not sample.metrics:
        return "a timed sample has no metrics"
    return ""


def _profile_problem(spec: CostSpec, sample: CostSample) -> str:
    if not sample.ok or not sample.metrics:
        return ""
    needed = {
        Pass.CENSUS: ("allocations", "bytes"),
        Pass.TIME: ("time",),
        Pass.SAMPLED: ("samples", "allocator_samples"),
    }
    if missing := [name for name in needed.get(spec.pass_, ()) if name not in sample.metrics]:
        return f"metrics.{missing[0]} is missing"
    if spec.pass_ is Pass.CENSUS and (sample.sizes is None or sample.seconds is None):
        return "a census needs sizes and seconds"
    amounts = [sample.metrics.get("time"), sample.seconds, *(n for n, _ in sample.sizes or ())]
    if any(amount is not None and amount <= 0 for amount in amounts):
        return "a time or a size is not positive"
    return ""


def _batch_problem(sample: BatchSample) -> str:
    if sum(sample.metrics[outcome] for outcome in Outcome) != sample.metrics.trials:
        return "the outcomes do not add up to the trials"
    return "" if sample.ok or sample.detail else "a void batch has no detail"


def _layout_problem(sample: LayoutSample) -> str:
    if missing := sample.per_process.keys() - sample.metrics.keys():
        return f"metrics.{min(missing)} is missing"
    if sample.ok:
        return "" if sample.per_process else "the sample has no per_process"
    return "" if sample.detail else "a failure has no detail"


def _protect_problem(spec: ProbeSpec, sample: BatchSample | LayoutSample) -> str:
    if isinstance(sample, LayoutSample):
        return _layout_problem(sample)
    if sample.ok and spec.part in (Part.GAME, Part.MODEL) and None in (sample.stops, sample.wins):
        return f"the sample has no {'stops' if sample.stops is None else 'wins'}"
    return _batch_problem(sample)


def _replay_problem(spec: ReplaySpec, sample: BatchSample) -> str:
    return _batch_problem(sample) or ("" if sample.endings else "it has no endings")


_RUN = Schema(
    BenchmarkCase,
    CostSettings,
    CostSpec,
    lambda _: CostSample,
    _run_problem,
    required=("size", "threads", "params", "outputs", "metrics"),
)
SCHEMAS = {
    Kind.RUN: _RUN,
    Kind.PROFILE: replace(_RUN, problem=_profile_problem),
    Kind.PROTECT: Schema(
        ProbeCase,
        ProtectSettings,
        ProbeSpec,
        lambda spec: LayoutSample if spec.part is Part.LAYOUT else BatchSample,
        _protect_problem,
    ),
    Kind.CVE: Schema(CveCase, ReplaySettings, ReplaySpec, lambda _: BatchSample, _replay_problem),
    Kind.VERIFY: Schema(CveCase, CveSettings, VerifySpec, lambda _: VerifySample),
    Kind.CHECK: Schema(CheckCase, CheckSettings, CheckSpec, lambda _: CheckSample),
}
