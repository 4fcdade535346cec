"""Runs one batch of trials, after the controls that must pass for it to count."""

import threading
from collections import Counter
from dataclasses import replace

from msgspec import structs

from allocbench.base import paths
from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Workbench
from allocbench.measure.protect import layout, security_programs
from allocbench.measure.protect.juliet.trials import DICE, OBSERVER, JulietTrials
from allocbench.measure.trials import outcomes
from allocbench.measure.trials.running import TrialRunner, twins_for
from allocbench.model.protect import ATTACK_BUDGET, LayoutSample, Part, ProtectJob, ProtectPlan
from allocbench.model.samples import Failure, Status
from allocbench.model.trials import STOPPED, BatchSample, Outcome

_CONTROL_TRIALS = 3
_PERSISTENT_PATIENCE = 6  # times the timeout, for a trial that may spend the default budget


class ProtectPerformer:
    def __init__(self, plan: ProtectPlan, bench: Workbench) -> None:
        self._plan, self._programs = plan, bench.programs
        self._runner = TrialRunner(bench, plan.settings, plan.seed)
        self._juliet = JulietTrials(self._runner) if DICE in bench.programs else None
        self._controls: dict[str, Failure | None] = {}
        self._controls_lock = threading.Lock()

    def perform(self, job: ProtectJob) -> BatchSample | LayoutSample:
        failure = self._control(job.allocator)
        if job.spec.part is Part.LAYOUT:
            if failure:
                return LayoutSample(*job.identity, failure.status, failure.detail)
            return layout.measure(job, self._runner)
        if self._juliet and job.spec.part is Part.JULIET:
            sample = self._juliet.perform(job, self._plan.cases[job.case], failure)
        elif failure:
            sample = outcomes.void(job, job.spec.trials, failure)
        elif job.spec.part is Part.SECURITY_PROGRAMS:
            sample = self._security_program(job)
        else:
            sample = self._probe(job)
        sample.guard_method = None if failure else self._runner.guard_method(job.allocator)
        return sample

    def _control(self, label: str) -> Failure | None:
        """Try each allocator only once, so that one that hangs at start-up costs one timeout."""
        with self._controls_lock:
            if label not in self._controls:
                command = Command([str(self._programs["probe"]), "control", "64", "twin"])
                batch = self._runner.repeat(
                    label, command, _CONTROL_TRIALS, "control", stop_at_failure=True
                )
                what = "a program that only allocates and frees"
                self._controls[label] = outcomes.unclean(batch, Status.CONTROL_FAILED, what)
            return self._controls[label]

    def _command(self, job: ProtectJob, mode: str) -> Command:
        probe = self._plan.cases[job.case].probe
        argv = [str(self._programs["probe"]), probe, str(job.spec.size), mode]
        timeout = None
        if job.spec.budget:
            argv.append(str(job.spec.budget))
            patience = _PERSISTENT_PATIENCE * max(job.spec.budget / ATTACK_BUDGET, 1)
            timeout = self._runner.timeout * patience
        elif job.spec.spray:
            argv += [str(job.spec.spray), str(self._plan.settings.rounds)]
        return Command(argv, env=self._runner.drain(job.allocator), timeout=timeout)

    def _false_alarm(self, job: ProtectJob) -> Failure | None:
        # A persistent attacker's twin spends the whole budget, so one of them shows enough.
        twin = self._command(job, "twin")
        count = 1 if job.spec.budget else twins_for(job.spec.trials)
        batch = self._runner.repeat(
            job.allocator, twin, count, f"twin/{job.id}", stop_at_failure=True
        )
        return outcomes.unclean(batch, Status.FALSE_ALARM, "its bug-free twin")

    def _probe(self, job: ProtectJob) -> BatchSample:
        if failure := self._false_alarm(job):
            return outcomes.void(job, job.spec.trials, failure)
        command, diagnostic = self._command(job, "bug"), self._plan.settings.diagnostic
        batch = self._runner.repeat(job.allocator, command, job.spec.trials, job.id, buggy=True)
        sample = outcomes.summarise(job, batch, diagnostic)
        if job.spec.part in (Part.GAME, Part.MODEL) and sample.ok:
            ends = [(outcomes.judge(t, diagnostic).outcome, t.round) for t in batch.trials]
            sample.stops, sample.wins = (
                sorted(Counter(number for outcome, number in ends if outcome in decisive).items())
                for decisive in (STOPPED, (Outcome.MISSED,))
            )
        return sample

    def _security_program(self, job: ProtectJob) -> BatchSample:
        """Run it as mimalloc-bench does, for that suite's rule, and then observed, for ours."""
        program = paths.locate(self._plan.cases[job.case].probe)
        count, label = job.spec.trials, job.allocator
        plain = Command([str(program)], timeout=security_programs.OWN_SECONDS)
        unobserved = self._runner.repeat(label, plain, count, job.id)
        if unobserved.unproven:
            return outcomes.void(job, count, unobserved.unproven)
        command = Command([str(program)], shim=self._programs[OBSERVER])
        batch = self._runner.repeat(label, command, count, job.id, buggy=True)
        trials = [security_programs.interpret(program.name, trial) for trial in batch.trials]
        sample = outcomes.summarise(
            job, replace(batch, trials=trials), self._plan.settings.diagnostic
        )
        passed = sum(map(security_programs.passes_own_rule, unobserved.trials))
        sample.metrics = structs.replace(sample.metrics, own_rule=passed)
        return sample
