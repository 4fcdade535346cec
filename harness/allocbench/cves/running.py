"""Runs a case's trigger, and reads its trials by the rules for its kind."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from allocbench.base import paths, template
from allocbench.cves.manifest import REAL, Case
from allocbench.cves.planning import OBSERVER, program_name
from allocbench.execute import outcomes, trials
from allocbench.execute.launcher import Command
from allocbench.execute.proof import Failure
from allocbench.execute.trials import Trial
from allocbench.execute.workbench import Workbench

_FAULT = re.compile(r"^observer: fault at (\S+)$", re.MULTILINE)
_ANY_SIZE = "64"  # a trigger knows its own sizes


@contextmanager
def command(case: Case, bench: Workbench, fixed: bool, variant: str = "") -> Iterator[Command]:
    """The trigger, on the vulnerable or the fixed code, in a scratch folder with its inputs."""
    attempts = {"spray": 1, "rounds": 1} | case.variants.get(variant, {})
    values = {name: str(number) for name, number in attempts.items()}
    values["case"] = str(paths.locate(case.folder))
    if case.kind == REAL:
        values["prefix"] = bench.plan.settings["prefixes"][case.id][fixed]
    argv = [template.expand(word, values) for word in case.command]
    if not argv:
        mode = "twin" if fixed and case.kind != REAL else "bug"
        program = str(bench.programs[program_name(case, fixed)])
        argv = [program, "replay", _ANY_SIZE, mode, values["spray"], values["rounds"]]
    env = {name: template.expand(value, values) for name, value in case.env.items()}
    with bench.folder() as folder:
        for name, data in case.inputs.items():
            (folder / name).write_bytes(bytes.fromhex(data))
        yield Command(argv, env | case.private_allocator | {"HOME": str(folder)}, cwd=folder)


def _as_real(case: Case, trial: Trial, fixed: bool) -> Trial:
    """A real program keeps little of the journal, so the rest is what can be seen from outside."""
    ended = trial.signal is None and not trial.in_call and not trial.capped
    if fixed:
        ended = ended and trial.exit_status == case.fixed_status
    site = _FAULT.search(trial.stdout)
    return replace(
        trial,
        reached=trial.reached or (not case.marker and bool(case.command)),
        accessing=bool(site and site[1] in case.accesses),
        # With no marker to clear it, a confirmed error that passed in silence was missed.
        missed=trial.missed or (ended and not case.marker and not fixed),
        finished=ended,
        exit_status=0 if ended and fixed else trial.exit_status,
    )


def batch(
    case: Case, bench: Workbench, label: str, variant: str, count: int, fixed: bool
) -> trials.Batch:
    with command(case, bench, fixed, variant) as trigger:
        trigger = replace(trigger, env={**trigger.env, **trials.drain(bench, label)})
        if case.kind == REAL:
            env = {**trigger.env, "OBSERVER_LOCATES_FAULTS": "1"}
            trigger = replace(trigger, env=env, shim=bench.programs[OBSERVER])
        name = f"{case.id}/{variant}/{fixed}/{label}"
        found = trials.repeat(bench, label, trigger, count, name)
    if case.kind != REAL:
        return found
    return replace(found, trials=[_as_real(case, trial, fixed) for trial in found.trials])


def false_alarm(
    case: Case, bench: Workbench, label: str, variant: str, count: int
) -> Failure | None:
    """Why the fixed code does not run cleanly under this allocator, if it does not."""
    twin = "the fixed release" if case.kind == REAL else "its fixed twin"
    fixed = batch(case, bench, label, variant, count, fixed=True)
    return outcomes.unclean(fixed, "false-alarm", twin)
