"""Runs one Juliet case under one allocator."""

from dataclasses import replace
from pathlib import Path

from allocbench.base import paths
from allocbench.execute import preload
from allocbench.execute.launcher import Command
from allocbench.measure.protect.juliet.tree import twin_of
from allocbench.measure.protect.juliet.verdicts import Verdict, Verdicts
from allocbench.measure.trials import outcomes
from allocbench.measure.trials.running import Trial, TrialRunner, Trials, twins_for
from allocbench.model.protect import ProbeCase, ProtectJob
from allocbench.model.samples import Failure, Status
from allocbench.model.trials import BatchSample, Counts

DICE, OBSERVER = "dice.so", "observer.so"  # their names among a plan's programs


def _interpret(trial: Trial, verdict: Verdict, bad: bool) -> Trial:
    """These programs keep no journal and have no marker, so a bug that passes quietly is missed."""
    exited = trial.signal is None and not trial.in_call and not trial.capped
    ended = exited and trial.exit_status == 0
    return replace(
        trial,
        reached=True,
        accessing=bad and trial.fault in verdict.sites,
        missed=bad and ended,
        finished=ended,
        unexplained=exited and not ended,
    )


class JulietTrials:
    def __init__(self, runner: TrialRunner) -> None:
        self._runner, self._programs = runner, runner.bench.programs
        self._verdicts = Verdicts(runner.bench, self._programs[DICE])

    def perform(self, job: ProtectJob, case: ProbeCase, control: Failure | None) -> BatchSample:
        """A case that valgrind does not confirm gets a sample with no trials."""
        bad, count = paths.locate(case.probe), job.spec.trials
        verdict = self._verdicts.of(bad, case.group)
        if not verdict.confirmed:
            return BatchSample(*job.identity, Status.OK, metrics=Counts.of({}))
        if failure := control or outcomes.unclean(
            self._trials(job, twin_of(bad), twins_for(count), verdict, bad=False),
            Status.FALSE_ALARM,
            "its good twin",
        ):
            return outcomes.void(job, count, failure)
        batch = self._trials(job, bad, count, verdict, bad=True)
        return outcomes.summarise(job, batch, self._runner.rules.diagnostic)

    def _trials(
        self, job: ProtectJob, program: Path, count: int, verdict: Verdict, bad: bool
    ) -> Trials:
        env = {"LD_PRELOAD": preload.loadable(self._programs[DICE]), "OBSERVER_LOCATES_FAULTS": "1"}
        command = Command([str(program)], env, shim=self._programs[OBSERVER])
        name = job.id if bad else f"twin/{job.id}"
        batch = self._runner.repeat(
            job.allocator, command, count, name, stop_at_failure=not bad, buggy=bad
        )
        return replace(batch, trials=[_interpret(trial, verdict, bad) for trial in batch.trials])
