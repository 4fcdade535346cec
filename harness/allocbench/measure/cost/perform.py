"""Performs the jobs of `run` and `profile`."""

import sys
from collections.abc import Callable, Sequence

from allocbench.base import paths
from allocbench.execute import turns
from allocbench.execute.turns import Playing
from allocbench.execute.workbench import Workbench
from allocbench.measure.cost import inputs, outputs, scores
from allocbench.measure.cost.attempt import Attempt
from allocbench.measure.cost.instruments import (
    Instrument,
    census,
    memory,
    perf,
    sampled,
    syscalls,
    time,
    warm_up,
)
from allocbench.measure.cost.suites.servers import driver as server_driver
from allocbench.measure.cost.suites.spec import driver as spec_driver
from allocbench.measure.cost.turns.timer import TurnTimer
from allocbench.model.cost import CostJob, CostPlan, CostSample, Driver, Pass, Timing
from allocbench.model.samples import Failed, Status

_HANGS = (Status.TIMEOUT, Status.NOT_READY)


def _run_steps(attempt: Attempt) -> Playing[None]:
    case, results = attempt.case, attempt.results
    attempt.write_files()
    for step in case.steps:
        if step.measured:
            yield from attempt.measure(attempt.command(step))
        else:
            attempt.assist(attempt.command(step), Status.VALIDATION if results else Status.SETUP)
    digest = outputs.digest(case.outputs, results, attempt.cwd)
    attempt.instrument.read(results, scores.figures(case.metrics, results))
    attempt.sample.output = digest


# A driver runs the workload and has the instrument read it, or raises `Failed`.
_DRIVERS: dict[Driver, Callable[[Attempt], Playing[None]]] = {
    Driver.STEPS: _run_steps,
    Driver.SERVER: server_driver.perform,
    Driver.SPEC: spec_driver.perform,
}
_INSTRUMENTS: dict[Pass, type[Instrument]] = {
    Pass.WARM_UP: warm_up.WarmUp,
    Pass.TIME: time.Clock,
    Pass.MEMORY: memory.Footprint,
    Pass.PERF: perf.PerfStat,
    Pass.SYSCALLS: syscalls.SyscallCounter,
    Pass.CENSUS: census.Census,
    Pass.SAMPLED: sampled.PerfRecord,
}


class CostPerformer:
    def __init__(
        self, plan: CostPlan, bench: Workbench, history: Sequence[CostSample] = ()
    ) -> None:
        self._plan, self._bench = plan, bench
        # One failure voids a case for that allocator, so there is no point in waiting for it again.
        self._hung: dict[tuple[str, str], Status] = {}
        self._cpu = {(s.case, s.allocator): s.metrics["cpu"] for s in history if "cpu" in s.metrics}
        self._timer: TurnTimer | None = None
        if plan.settings.timing is not Timing.SERIAL:
            self._timer = TurnTimer(plan, bench, self._sample, history)

    def perform(self, job: CostJob) -> CostSample:
        if self._timer and job.spec.pass_ is Pass.TIME:
            sample = self._timer.perform(job)
        else:
            sample = turns.alone(self._sample(job, _INSTRUMENTS[job.spec.pass_]))
        if self._timer:
            self._timer.learn(sample)
        if "cpu" in sample.metrics:
            self._cpu[job.case, job.allocator] = sample.metrics["cpu"]
        if sample.status in _HANGS:
            self._hung[job.case, job.allocator] = sample.status
        return sample

    def _sample(self, job: CostJob, instrument: type[Instrument]) -> Playing[CostSample]:
        sample = CostSample(*job.identity, Status.OK, pass_=job.spec.pass_, block=job.spec.block)
        if status := self._hung.get((job.case, job.allocator)):
            sample.status, sample.detail = status, "not run, after an earlier timeout"
            return sample
        with self._bench.folder() as folder:
            attempt = self._attempt(job, instrument(self._bench, sample, folder))
            attempt.instrument.expected_cpu = self._cpu.get((job.case, job.allocator), 0)
            try:
                with inputs.recorded(sample, attempt.words(), attempt.cwd, folder):
                    yield from _DRIVERS[attempt.case.driver](attempt)
            except Failed as failed:
                sample.status, sample.detail = failed.status, failed.detail
            attempt.record_evidence()
        if not sample.ok:
            sample.metrics = {}
        return sample

    def _attempt(self, job: CostJob, instrument: Instrument) -> Attempt:
        case, folder = self._plan.cases[job.case], instrument.folder
        (folder / "work").mkdir()
        variables = case.variables | {
            "program": str(self._bench.programs.get(case.program, "")),
            "python": sys.executable,
            "here": str(paths.locate(case.here)),
            "scratch": str(folder / "work"),
        }
        return Attempt(case, instrument.sample, instrument, self._bench, folder, variables)
