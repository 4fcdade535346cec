"""Runs one batch of trials, after the controls that must pass for it to count."""

import threading
from collections import Counter
from dataclasses import replace
from weakref import WeakKeyDictionary

from allocbench import paths
from allocbench.execute import outcomes, trials
from allocbench.execute.launcher import Command
from allocbench.execute.proof import Failure
from allocbench.execute.workbench import Workbench
from allocbench.kinds.protect import layout, outside
from allocbench.kinds.protect.catalogue import LAYOUT, OUTSIDE, PROBES, Case
from allocbench.plan import Job, Sample

_CONTROL_TRIALS = 3
_FEWEST_TWINS, _TRIALS_PER_TWIN = 3, 8

_controls: WeakKeyDictionary[Workbench, dict[str, Failure | None]] = WeakKeyDictionary()
_controls_lock = threading.Lock()


def perform(job: Job, bench: Workbench) -> Sample:
    part, count = job.spec["part"], job.spec["trials"]
    failure = _control(job.allocator, bench)
    if part == LAYOUT:
        if failure:
            return {"status": failure.status, "detail": failure.detail}
        return layout.measure(job, bench)
    if not failure and part != OUTSIDE:
        twins = max(_FEWEST_TWINS, count // _TRIALS_PER_TWIN)
        command = _probe_command(job, bench, "twin")
        failure = _must_pass(bench, job.allocator, command, twins, f"twin/{job.id}")
        if failure and failure.status == "unclean":
            failure = Failure("false-alarm", f"its bug-free twin failed: {failure.detail}")
    if failure:
        return outcomes.void(count, failure.status, failure.detail)
    return _outside_program(job, bench) if part == OUTSIDE else _probe(job, bench)


def _caps(bench: Workbench) -> trials.Caps:
    return trials.Caps(bench.plan.settings["timeout"], bench.plan.settings["memory_mib"])


def _must_pass(
    bench: Workbench, label: str, command: Command, count: int, name: str
) -> Failure | None:
    """Runs a command without a bug, which must get to its end with every marker intact."""
    batch = trials.repeat(bench, label, command, count, _caps(bench), name, stop_at_failure=True)
    if batch.unproven and batch.unproven.status == "wrong-allocator":
        return batch.unproven
    for trial in batch.trials:
        verdict = outcomes.judge(trial)
        if verdict.outcome != outcomes.HARMLESS:
            return Failure("unclean", "a marker changed" if trial.missed else verdict.ending)
    return batch.unproven


def _control(label: str, bench: Workbench) -> Failure | None:
    """Tried once for each allocator, so that one that hangs at start-up costs one timeout."""
    with _controls_lock:
        known = _controls.setdefault(bench, {})
        if label not in known:
            command = Command([str(bench.programs["probe"]), "control", "64", "twin"])
            failure = _must_pass(bench, label, command, _CONTROL_TRIALS, f"control/{label}")
            if failure and failure.status == "unclean":
                detail = f"a program that only allocates and frees failed: {failure.detail}"
                failure = Failure("control-failed", detail)
            known[label] = failure
        return known[label]


def _probe_command(job: Job, bench: Workbench, mode: str) -> Command:
    probe = Case(**bench.plan.cases[job.case]).probe
    argv = [str(bench.programs["probe"]), probe, str(job.spec["size"]), mode]
    if job.spec["part"] != PROBES:
        argv += [str(job.spec["spray"]), str(bench.plan.settings["rounds"])]
    drain = max(bench.plan.settings["drain_ms"], bench.allocators[job.allocator].drain_ms)
    return Command(argv, env={"PROBE_DRAIN_MS": str(drain)})


def _probe(job: Job, bench: Workbench) -> Sample:
    count, command = job.spec["trials"], _probe_command(job, bench, "bug")
    batch = trials.repeat(bench, job.allocator, command, count, _caps(bench), job.id)
    if batch.unproven:
        return outcomes.void(count, batch.unproven.status, batch.unproven.detail)
    verdicts = [outcomes.judge(trial, bench.plan.settings["diagnostic"]) for trial in batch.trials]
    sample = outcomes.summarise(verdicts)
    if job.spec["part"] != PROBES:
        for key, decisive in (("stops", outcomes.STOPS), ("wins", (outcomes.MISSED,))):
            pairs = zip(batch.trials, verdicts, strict=True)
            rounds = Counter(trial.round for trial, v in pairs if v.outcome in decisive)
            sample[key] = sorted(rounds.items())
    return sample


def _outside_program(job: Job, bench: Workbench) -> Sample:
    """Twice over: as the suite runs it, for its own rule, and observed, for ours."""
    program = paths.locate(bench.plan.cases[job.case]["probe"])
    count, label, plain = job.spec["trials"], job.allocator, Command([str(program)])
    own_caps = replace(_caps(bench), seconds=outside.OWN_SECONDS)
    unobserved = trials.repeat(bench, label, plain, count, own_caps, job.id)
    if unobserved.unproven:
        return outcomes.void(count, unobserved.unproven.status, unobserved.unproven.detail)
    # The observer stands between the program and malloc, so the proof is the batch above.
    command = replace(plain, shim=bench.programs["observer.so"])
    observed = trials.repeat(bench, label, command, count, _caps(bench), job.id)
    sample = outcomes.summarise(
        outcomes.judge(outside.interpret(program.name, trial), bench.plan.settings["diagnostic"])
        for trial in observed.trials
    )
    sample["metrics"]["own_rule"] = sum(map(outside.passes_own_rule, unobserved.trials))
    return sample
