"""The checks that a case must pass, one to a job."""

from allocbench.allocators.catalogue import BASELINE
from allocbench.cves import running
from allocbench.cves.manifest import CRASH, REAL, Case
from allocbench.execute import outcomes
from allocbench.execute.workbench import Workbench
from allocbench.kinds.verify import memcheck
from allocbench.kinds.verify.planning import ERROR, FAILURE, FIX, QUIET
from allocbench.plan import Job, Sample

_TRIALS = 5

_Finding = tuple[bool, str]  # whether the check passed, and what was seen


def _causes_the_error(case: Case, bench: Workbench) -> _Finding:
    with running.command(case, bench, fixed=False) as command:
        errors, usage = memcheck.run(command, bench)
    if not errors:
        return False, f"valgrind found no error, and the trigger {usage.ending}"
    if not any(e.kind == case.error and case.function in e.functions for e in errors):
        found = dict.fromkeys(f"{e.kind} in {' < '.join(e.functions[:4])}" for e in errors)
        return False, f"expected {case.error} in {case.function}, but found {'; '.join(found)}"
    # Replay takes a fault for the bad access only at these instructions.
    sites = sorted({e.site for e in errors if e.kind.startswith(("read ", "write ")) and e.site})
    if case.kind == REAL and sites != sorted(case.accesses):
        listed = ", ".join(f'"{site}"' for site in sites)
        return False, f"case.toml must list the bad accesses: accesses = [{listed}]"
    return True, f"{case.error} in {case.function}"


def _fix_is_clean(case: Case, bench: Workbench) -> _Finding:
    with running.command(case, bench, fixed=True) as command:
        errors, usage = memcheck.run(command, bench)
    if errors:
        return False, f"the fixed code has a {errors[0].kind} in {errors[0].functions[0]}"
    if usage.exit_status != case.fixed_status:
        return False, f"under valgrind the fixed code {usage.ending}"
    return True, "clean"


def _fails_under_glibc(case: Case, bench: Workbench) -> _Finding:
    trials = running.batch(case, bench, BASELINE, "", _TRIALS, fixed=False).trials
    crash = case.under_glibc == CRASH
    for trial in trials:
        if not (trial.reached and (trial.signal and not trial.capped if crash else trial.missed)):
            wanted = "a crash" if crash else "a changed or leaked marker"
            return False, f"expected {wanted} under glibc, but: {outcomes.describe(trial)}"
    return True, "crashes" if crash else "loses its marker"


def _raises_no_alarm(case: Case, bench: Workbench, label: str) -> _Finding:
    for variant in ("", *case.variants):
        if failure := running.false_alarm(case, bench, label, variant, _TRIALS):
            return False, f"under {label}, {failure.detail}"
    return True, "no alarm"


def perform(job: Job, bench: Workbench) -> Sample:
    case, check = Case(**bench.plan.cases[job.case]), job.spec["check"]
    if check == QUIET:
        passed, seen = _raises_no_alarm(case, bench, job.allocator)
    else:
        checks = {ERROR: _causes_the_error, FIX: _fix_is_clean, FAILURE: _fails_under_glibc}
        passed, seen = checks[check](case, bench)
    if passed:
        return {"status": "ok", "observed": seen}
    return {"status": "unverified", "observed": seen, "detail": seen}
