"""Finds the code that performs, and that analyses, each kind of plan."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from allocbench.execute.workbench import Workbench
from allocbench.measure.check.analysis import CheckAnalysis
from allocbench.measure.check.perform import CheckPerformer
from allocbench.measure.cost.analysis import CostAnalysis
from allocbench.measure.cost.perform import CostPerformer
from allocbench.measure.cost.profile_analysis import ProfileAnalysis
from allocbench.measure.cve.analysis import ReplayAnalysis, VerifyAnalysis
from allocbench.measure.cve.perform import Replayer
from allocbench.measure.cve.verify import Verifier
from allocbench.measure.protect.analysis import ProtectAnalysis
from allocbench.measure.protect.perform import ProtectPerformer
from allocbench.model.plan import AnyPlan, Job, Kind
from allocbench.model.runs import AnyRun
from allocbench.model.samples import Sample

Analysis = (
    CostAnalysis
    | ProfileAnalysis
    | ProtectAnalysis
    | ReplayAnalysis
    | VerifyAnalysis
    | CheckAnalysis
)


class _Performer(Protocol):
    def perform(self, job: Job[Any]) -> Sample:
        """Do one job. A workload that fails gives a sample that says so, and no exception."""


_KINDS: dict[Kind, tuple[Callable[[AnyPlan, Workbench], _Performer], Callable[[AnyRun], Analysis]]]
_KINDS = {
    Kind.RUN: (CostPerformer, CostAnalysis),
    Kind.PROFILE: (CostPerformer, ProfileAnalysis),
    Kind.PROTECT: (ProtectPerformer, ProtectAnalysis),
    Kind.CVE: (Replayer, ReplayAnalysis),
    Kind.VERIFY: (Verifier, VerifyAnalysis),
    Kind.CHECK: (CheckPerformer, CheckAnalysis),
}


def performer(
    plan: AnyPlan, bench: Workbench, history: Iterable[Any] = ()
) -> Callable[[Job[Any]], Sample]:
    """`history` has the run's earlier samples, which decide how a case is timed."""
    if plan.kind in (Kind.RUN, Kind.PROFILE):
        return CostPerformer(plan, bench, list(history)).perform
    make, _ = _KINDS[plan.kind]
    return make(plan, bench).perform


def analyse(run: AnyRun) -> Analysis:
    """Analyse a run. Every analysis has the `run`, and its `samples` with their final statuses."""
    _, make = _KINDS[run.plan.kind]
    return make(run)
