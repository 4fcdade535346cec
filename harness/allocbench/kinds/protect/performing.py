"""Runs one batch of trials, after the controls that must pass for it to count."""

import threading
from collections import Counter
from dataclasses import asdict, replace
from weakref import WeakKeyDictionary

from allocbench.base import paths
from allocbench.execute import outcomes, trials
from allocbench.execute.launcher import Command
from allocbench.execute.proof import Failure
from allocbench.execute.workbench import Workbench
from allocbench.kinds.protect import layout, outside
from allocbench.kinds.protect.catalogue import LAYOUT, OUTSIDE, PROBES, Case
from allocbench.plan import Job, Sample

_CONTROL_TRIALS = 3

_controls: WeakKeyDictionary[Workbench, dict[str, Failure | None]] = WeakKeyDictionary()
_controls_lock = threading.Lock()


def perform(job: Job, bench: Workbench) -> Sample:
    part, count = job.spec["part"], job.spec["trials"]
    failure = _control(job.allocator, bench)
    if part == LAYOUT:
        return asdict(failure) if failure else layout.measure(job, bench)
    if not failure and part != OUTSIDE:
        twin, twins = _probe_command(job, bench, "twin"), trials.twins_for(count)
        name = f"twin/{job.id}"
        batch = trials.repeat(bench, job.allocator, twin, twins, name, stop_at_failure=True)
        failure = outcomes.unclean(batch, "false-alarm", "its bug-free twin")
    if failure:
        return outcomes.void(count, failure)
    return _outside_program(job, bench) if part == OUTSIDE else _probe(job, bench)


def _control(label: str, bench: Workbench) -> Failure | None:
    """Tried once for each allocator, so that one that hangs at start-up costs one timeout."""
    with _controls_lock:
        known = _controls.setdefault(bench, {})
        if label not in known:
            command = Command([str(bench.programs["probe"]), "control", "64", "twin"])
            batch = trials.repeat(
                bench, label, command, _CONTROL_TRIALS, "control", stop_at_failure=True
            )
            what = "a program that only allocates and frees"
            known[label] = outcomes.unclean(batch, "control-failed", what)
        return known[label]


def _probe_command(job: Job, bench: Workbench, mode: str) -> Command:
    probe = Case(**bench.plan.cases[job.case]).probe
    argv = [str(bench.programs["probe"]), probe, str(job.spec["size"]), mode]
    if job.spec["part"] != PROBES:
        argv += [str(job.spec["spray"]), str(bench.plan.settings["rounds"])]
    return Command(argv, env=trials.drain(bench, job.allocator))


def _probe(job: Job, bench: Workbench) -> Sample:
    command, diagnostic = _probe_command(job, bench, "bug"), bench.plan.settings["diagnostic"]
    batch = trials.repeat(bench, job.allocator, command, job.spec["trials"], job.id)
    sample = outcomes.summarise_batch(batch, diagnostic)
    if job.spec["part"] != PROBES and sample["status"] == "ok":
        ends = [(outcomes.judge(t, diagnostic).outcome, t.round) for t in batch.trials]
        for key, decisive in (("stops", outcomes.STOPS), ("wins", (outcomes.MISSED,))):
            rounds = Counter(number for outcome, number in ends if outcome in decisive)
            sample[key] = sorted(rounds.items())
    return sample


def _outside_program(job: Job, bench: Workbench) -> Sample:
    """Twice over: as the suite runs it, for its own rule, and observed, for ours."""
    program = paths.locate(bench.plan.cases[job.case]["probe"])
    count, label = job.spec["trials"], job.allocator
    plain = Command([str(program)], timeout=outside.OWN_SECONDS)
    unobserved = trials.repeat(bench, label, plain, count, job.id)
    if unobserved.unproven:
        return outcomes.void(count, unobserved.unproven)
    command = Command([str(program)], shim=bench.programs["observer.so"])
    batch = trials.repeat(bench, label, command, count, job.id)
    batch = replace(batch, trials=[outside.interpret(program.name, t) for t in batch.trials])
    sample = outcomes.summarise_batch(batch, bench.plan.settings["diagnostic"])
    sample["metrics"]["own_rule"] = sum(map(outside.passes_own_rule, unobserved.trials))
    return sample
