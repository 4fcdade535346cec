"""Runs a case's trigger, and reads its trials by the rules for real cases or for models."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from allocbench.base import paths, template
from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Workbench
from allocbench.measure.cve.plan import OBSERVER, program_name
from allocbench.measure.trials import outcomes
from allocbench.measure.trials.running import Trial, TrialRunner, Trials, twins_for
from allocbench.model.cve import CveCase, ReplayPlan, ReplaySpec, VerifyPlan
from allocbench.model.plan import Job
from allocbench.model.samples import Failure, Status
from allocbench.model.trials import BatchSample

_ANY_SIZE = "64"  # a trigger knows its own sizes


def _as_real(case: CveCase, trial: Trial, fixed: bool) -> Trial:
    """A real program writes little of the journal, so fill in the rest from what could be seen."""
    exited = trial.signal is None and not trial.in_call and not trial.capped
    expected = {case.fixed_status} if fixed else {0, case.fixed_status, case.vulnerable_status}
    ended = exited and trial.exit_status in expected
    return replace(
        trial,
        reached=trial.reached or (not case.marker and bool(case.command)),
        accessing=trial.fault in case.accesses,
        unexplained=exited and not ended,
        # With no marker to clear it, a confirmed error that passed in silence was missed.
        missed=trial.missed or (ended and not case.marker and not fixed),
        finished=ended,
        exit_status=0 if ended and fixed else trial.exit_status,
    )


class Triggers:
    """Runs the triggers of a plan's cases, on their vulnerable or their fixed code."""

    def __init__(self, plan: ReplayPlan | VerifyPlan, bench: Workbench) -> None:
        self._prefixes, self._bench = plan.settings.prefixes, bench
        self.runner = TrialRunner(bench, plan.settings, plan.seed)

    @contextmanager
    def command(self, case: CveCase, fixed: bool, variant: str = "") -> Iterator[Command]:
        """Yield the trigger's command, in a scratch folder that holds its inputs."""
        rounds, spray = map(str, case.attempts(variant))
        values = {"rounds": rounds, "spray": spray, "case": str(paths.locate(case.folder))}
        if case.real:
            values["prefix"] = self._prefixes[case.id][fixed]
        argv = [template.expand(word, values) for word in case.command]
        if not argv:
            mode = "twin" if fixed and not case.real else "bug"
            program = str(self._bench.programs[program_name(case, fixed)])
            argv = [program, "replay", _ANY_SIZE, mode, spray, rounds]
        env = {name: template.expand(value, values) for name, value in case.env.items()}
        if longest := case.longest_overrun(variant):
            env["MODEL_LONGEST_OVERRUN"] = str(longest)
        with self._bench.folder() as folder:
            for name, data in case.inputs.items():
                (folder / name).write_bytes(bytes.fromhex(data))
            yield Command(argv, env | case.private_allocator | {"HOME": str(folder)}, cwd=folder)

    def batch(self, case: CveCase, label: str, variant: str, count: int, fixed: bool) -> Trials:
        with self.command(case, fixed, variant) as trigger:
            trigger = replace(trigger, env={**trigger.env, **self.runner.drain(label)})
            if case.real:
                env = {**trigger.env, "OBSERVER_LOCATES_FAULTS": "1"}
                trigger = replace(trigger, env=env, shim=self._bench.programs[OBSERVER])
            name = f"{case.id}/{variant}/{fixed}/{label}"
            found = self.runner.repeat(label, trigger, count, name, buggy=not fixed)
        if not case.real:
            return found
        return replace(found, trials=[_as_real(case, trial, fixed) for trial in found.trials])

    def false_alarm(self, case: CveCase, label: str, variant: str, count: int) -> Failure | None:
        """Return the failure of the fixed code under this allocator, or None if it runs cleanly."""
        twin = "the fixed release" if case.real else "its fixed twin"
        fixed = self.batch(case, label, variant, count, fixed=True)
        return outcomes.unclean(fixed, Status.FALSE_ALARM, twin)


class Replayer:
    """Each job replays one variant of one case under one allocator."""

    def __init__(self, plan: ReplayPlan, bench: Workbench) -> None:
        self._plan, self._triggers = plan, Triggers(plan, bench)

    def perform(self, job: Job[ReplaySpec]) -> BatchSample:
        sample = self._replay(job)
        sample.guard_method = self._triggers.runner.guard_method(job.allocator)
        return sample

    def _replay(self, job: Job[ReplaySpec]) -> BatchSample:
        count = self._plan.settings.trials
        what = (self._plan.cases[job.case], job.allocator, job.spec.variant)
        if failure := self._triggers.false_alarm(*what, twins_for(count)):
            return outcomes.void(job, count, failure)
        batch = self._triggers.batch(*what, count, fixed=False)
        return outcomes.summarise(job, batch, self._plan.settings.diagnostic)
