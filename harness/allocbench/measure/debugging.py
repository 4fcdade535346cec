"""`allocbench debug`: performs one job of a stored run again, and opens its process in gdb.

The job's own performer does the work, so the process has the command line, files and seeds that it
had in the run. Only the workbench differs.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from msgspec import structs

from allocbench.base import host, paths
from allocbench.base.errors import UserError, unknown
from allocbench.execute import debugger
from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Running, Workbench
from allocbench.measure.kinds import analyse, performer
from allocbench.measure.trials import outcomes
from allocbench.measure.trials.running import Trial
from allocbench.model.cost import CostSpec, Pass, Timing
from allocbench.model.plan import AnyPlan, Job, Kind
from allocbench.model.runs import AnyRun
from allocbench.model.samples import Sample
from allocbench.model.trials import BatchSample, Outcome

_DEBUG_FLAGS = "-O0 -g3"
_WORST_FIRST = (Outcome.INVALID, Outcome.CRASHED, Outcome.MISSED)


@dataclass(frozen=True)
class Request:
    case: str
    label: str | None
    size: int | None
    step: int  # which of a benchmark's commands, from 1
    arguments: Sequence[str]  # for gdb


class _Ended(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class _Bench(Workbench):
    request: Request
    say: Callable[[str], None]
    controls_failed: bool  # in the stored run
    _started = 0

    @contextmanager
    def start(
        self, command: Command, allocator: str | None, folder: Path, **options: Any
    ) -> Iterator[Running]:
        if allocator and not command.wrapper:
            self._started += 1
            if self._started == self.request.step:
                self._debug(command, allocator)
        with super().start(command, allocator, folder, **options) as running:
            yield running

    def review(self, label: str, trials: list[tuple[Command, Trial]], buggy: bool) -> None:
        def badness(number: int) -> int:
            outcome = outcomes.judge(trials[number][1]).outcome
            return _WORST_FIRST.index(outcome) if outcome in _WORST_FIRST else len(_WORST_FIRST)

        if buggy:
            number, what = min(range(len(trials)), key=badness), "with the bug"
        else:
            failed = [n for n, (_, t) in enumerate(trials) if t.exit_status != 0 or t.missed]
            if not (failed and self.controls_failed):
                return
            number, what = failed[0], "without the bug"
        self.say(f"Trial {number + 1} of {len(trials)}, {what}.")
        self._debug(trials[number][0], label)

    def _debug(self, command: Command, label: str) -> NoReturn:
        with self.folder() as files:
            command = replace(command, account=None, cwd=command.cwd or files)
            command = self._under(command, label, files, self.drop_box(files), watched=False)
            raise _Ended(debugger.run(command, self.env, self.request.arguments))


def debuggable(run: AnyRun) -> bool:
    return run.plan.arch == host.arch() and run.plan.kind is not Kind.VERIFY


def _names(run: AnyRun, job: Job[Any]) -> set[str]:
    names = {job.case, getattr(run.plan.cases[job.case], "benchmark", job.case)}
    return names | {
        f"{job.case}:{variant}" for variant in [getattr(job.spec, "variant", "")] if variant
    }


def _trouble(sample: Sample) -> tuple[int, ...]:
    counts = [sample.metrics[o] for o in _WORST_FIRST] if isinstance(sample, BatchSample) else []
    return sample.status.failed, *counts


def _choose(run: AnyRun, request: Request) -> Sample:
    """Return the sample that went worst among those that the request fits."""
    jobs, samples = run.plan.jobs, analyse(run).samples
    known = {name for sample in samples for name in _names(run, jobs[sample.job])}
    if request.case not in known:
        raise unknown("case", request.case, known)
    found = [s for s in samples if request.case in _names(run, jobs[s.job])]
    if request.label and request.label not in (labels := {s.allocator for s in found}):
        raise unknown("allocator", request.label, labels)
    found = [s for s in found if request.label in (None, s.allocator)]
    sizes = {s.job: getattr(jobs[s.job].spec, "size", None) for s in found}
    if request.size and request.size not in sizes.values():
        raise unknown("size", str(request.size), map(str, filter(None, set(sizes.values()))))
    found = [s for s in found if request.size in (None, sizes[s.job])]
    failed = {s.allocator for s in found if s.status.failed}
    if len(labels := failed or {s.allocator for s in found}) > 1:
        raise UserError(f"choose an allocator with -a: {', '.join(sorted(labels))}")
    return max(found, key=_trouble)


def _rebuilt(run: AnyRun, job: Job[Any]) -> tuple[AnyPlan, Job[Any]]:
    """Programs gain symbols but keep their optimisation, on which a probe's bug may depend."""
    plan = run.plan
    programs = {name: replace(p, flags=[*p.flags, "-g"]) for name, p in plan.programs.items()}
    allocators = [each for each in plan.allocators if each.label == job.allocator]
    plan = replace(plan, programs=programs, allocators=allocators)
    if plan.kind in (Kind.RUN, Kind.PROFILE):
        plan = replace(plan, settings=structs.replace(plan.settings, timing=Timing.SERIAL))
        job = replace(job, spec=CostSpec(Pass.TIME, 1))
    return plan, job


def debug(run: AnyRun, request: Request, optimised: bool, say: Callable[[str], None]) -> int:
    """Return gdb's exit status."""
    if not debuggable(run):
        raise UserError(f"{run.folder} was made under valgrind or for another architecture")
    debugger.find()
    sample = _choose(run, request)
    plan, job = _rebuilt(run, run.plan.jobs[sample.job])
    say(f"{job.case} under {job.allocator}: {sample.detail or 'it did not fail in the run'}")
    if size := getattr(job.spec, "size", None):
        say(f"Objects of {size} bytes; --size chooses another.")
    if plan.kind in (Kind.RUN, Kind.PROFILE) and plan.cases[job.case].details.server:
        say("Only the server is started, so send it requests yourself.")
    for name in ("CFLAGS", "CXXFLAGS") if not optimised else ():
        os.environ[name] = f"{os.environ.get(name, '')} {_DEBUG_FLAGS}"
    with paths.scratch() as scratch:
        bench = _Bench(scratch, plan.arch, plan.allocators, plan.programs)
        bench.request, bench.say, bench.controls_failed = request, say, sample.status.failed
        try:
            again = performer(plan, bench)(job)
        except _Ended as ended:
            return ended.status
    raise UserError(f"there was no process to debug: {again.detail or 'the job started none'}")
