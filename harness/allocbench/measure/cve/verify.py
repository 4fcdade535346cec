"""Performs the jobs of `cve verify`. Each job shows one thing about one case."""

from collections.abc import Callable
from functools import partial

from allocbench.execute.workbench import Workbench
from allocbench.measure.cve.manifest import CRASH
from allocbench.measure.cve.perform import Triggers
from allocbench.measure.trials import memcheck, outcomes
from allocbench.model.allocators import BASELINE
from allocbench.model.cve import CveCase, Verification, VerifyPlan, VerifySample, VerifySpec
from allocbench.model.plan import Job
from allocbench.model.samples import Status

_TRIALS = 5

_Finding = tuple[bool, str]  # whether the check passed, and what was seen


class Verifier:
    def __init__(self, plan: VerifyPlan, bench: Workbench) -> None:
        self._plan, self._bench, self._triggers = plan, bench, Triggers(plan, bench)

    def perform(self, job: Job[VerifySpec]) -> VerifySample:
        checks: dict[Verification, Callable[[CveCase], _Finding]] = {
            Verification.ERROR: self._causes_the_error,
            Verification.FIX: self._fix_is_clean,
            Verification.FAILURE: self._fails_under_glibc,
            Verification.NO_ALARM: partial(self._raises_no_alarm, label=job.allocator),
        }
        passed, seen = checks[job.spec.check](self._plan.cases[job.case])
        if passed:
            return VerifySample(*job.identity, Status.OK, observed=seen)
        return VerifySample(*job.identity, Status.UNVERIFIED, seen, observed=seen)

    def _causes_the_error(self, case: CveCase) -> _Finding:
        with self._triggers.command(case, fixed=False) as command:
            errors, usage = memcheck.run(command, self._bench)
        if not errors:
            return False, f"valgrind found no error, and the trigger {usage.ending}"
        if not any(e.kind == case.error and case.function in e.functions for e in errors):
            found = dict.fromkeys(f"{e.kind} in {' < '.join(e.functions[:4])}" for e in errors)
            return False, f"expected {case.error} in {case.function}, but found {'; '.join(found)}"
        # Replay takes a fault for the bad access only at these instructions.
        sites = sorted(
            {e.site for e in errors if e.kind.startswith(("read ", "write ")) and e.site}
        )
        if case.real and sites != sorted(case.accesses):
            listed = ", ".join(f'"{site}"' for site in sites)
            return False, f"case.toml must list the bad accesses: accesses = [{listed}]"
        return True, f"{case.error} in {case.function}"

    def _fix_is_clean(self, case: CveCase) -> _Finding:
        with self._triggers.command(case, fixed=True) as command:
            errors, usage = memcheck.run(command, self._bench)
        if errors:
            return False, f"the fixed code has a {errors[0].kind} in {errors[0].functions[0]}"
        if usage.exit_status != case.fixed_status:
            return False, f"under valgrind the fixed code {usage.ending}"
        return True, "clean"

    def _fails_under_glibc(self, case: CveCase) -> _Finding:
        trials = self._triggers.batch(case, BASELINE, "", _TRIALS, fixed=False).trials
        crash = case.under_glibc == CRASH
        for trial in trials:
            if not (
                trial.reached and (trial.signal and not trial.capped if crash else trial.missed)
            ):
                wanted = "a crash" if crash else "a changed or leaked marker"
                return False, f"expected {wanted} under glibc, but: {outcomes.describe(trial)}"
        return True, "crashes" if crash else "loses its marker"

    def _raises_no_alarm(self, case: CveCase, label: str) -> _Finding:
        for variant in ("", *case.variants):
            if failure := self._triggers.false_alarm(case, label, variant, _TRIALS):
                return False, f"under {label}, {failure.detail}"
        return True, "no alarm"
