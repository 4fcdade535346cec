"""What every measuring command does with its plan: show it, or carry it out and report."""

import secrets
import shlex
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

import click

from allocbench import kinds, store
from allocbench.allocators import specs
from allocbench.base import target
from allocbench.base.errors import UserError
from allocbench.cli import INTERRUPTED, placement
from allocbench.cli.options import NOT_PLANNING, Measuring
from allocbench.cli.progress import Display, duration
from allocbench.execute import executors
from allocbench.plan import Plan, Sample
from allocbench.render import figures, terminal
from allocbench.render.report import Cell, Table

# Makes a plan from the allocators, the architecture and the seed.
Planner = Callable[[list[specs.Allocator], str, int], Plan]


def drive(kind: str, flags: Measuring, planner: Planner) -> int:
    """Returns the exit status."""
    if flags.out and flags.resume:
        raise UserError("--resume continues in its own folder, so leave out --out")
    if flags.out:
        store.check_unused(flags.out)

    earlier = store.read(flags.resume) if flags.resume else None
    where = placement.settle(flags.placement, earlier.provenance if earlier else None)

    def make_plan() -> Plan:
        seed = secrets.randbits(32) if flags.seed is None else flags.seed
        with executors.find(where.executor).planning(where, flags.arch):
            arch = flags.arch or target.arch()
            made = planner(specs.select(flags.allocators, arch), arch, seed)
        return replace(made, page_size=flags.page_size)

    if earlier:
        _check_same_work(kind, earlier, make_plan)
    plan = earlier.plan if earlier else make_plan()
    if flags.dry_run:
        _show(plan, earlier.samples if earlier else [])
        return 0
    if earlier and len(earlier.samples) == len(plan.jobs):
        return _report(earlier.folder)
    try:
        folder = _carry_out(plan, flags.out, where, earlier)
    except _Unfinished:
        return 1
    return _report(folder) if folder else INTERRUPTED


def _check_same_work(kind: str, run: store.Run, make_plan: Callable[[], Plan]) -> None:
    folder = run.folder
    if run.plan.kind != kind:
        raise UserError(f"{folder} holds the results of `{run.plan.kind}`; resume it with that")
    # People repeat their first command line with --resume added, which is fine if nothing changed.
    planning = click.get_current_context().params.keys() - NOT_PLANNING
    if any(map(placement.given, planning)) and not make_plan().same_work(run.plan):
        raise UserError(
            f"those flags ask for other work than {folder} was started with; "
            "give --resume alone to finish it, or start a new run"
        )


def _show(plan: Plan, finished: list[Sample]) -> None:
    blocks = plan.remaining({sample["job"] for sample in finished})
    jobs = Counter(job.case for block in blocks for job in block.jobs)
    rows = [
        [Cell(a.label), Cell(a.library or a.origin), Cell(" ".join(map("=".join, a.env.items())))]
        for a in plan.allocators
    ]
    tables = [
        Table("Allocators", ["label", "source", "settings"], rows, text_columns=3),
        Table(
            f"{jobs.total()} jobs to run on {plan.arch}, seed {plan.seed}",
            ["case", "jobs"],
            [[Cell(case), Cell(str(jobs[case]))] for case in plan.cases],
        ),
    ]
    click.echo(terminal.to_text(tables, coloured=True), nl=False)
    for note in plan.notes:
        click.echo(note)


class _Recorder(Display):
    """Stores each sample before showing it."""

    writer: store.Writer
    samples: list[Sample]

    def finished(self, sample: Sample) -> None:
        self.writer.append(sample)
        self.samples.append(sample)
        super().finished(sample)


class _Unfinished(Exception):
    """The executor gave out part of the way, and the user has been told."""


def _kept(folder: Path) -> str:
    command = click.get_current_context().command_path
    resume = f"{command} --resume {shlex.quote(str(folder))}"
    return f"with every finished sample kept. Continue with: {resume}"


def _carry_out(
    plan: Plan, out: Path | None, where: executors.Placement, earlier: store.Run | None
) -> Path | None:
    """Returns the folder of results, or None if the run was interrupted."""
    started, folder = time.monotonic(), None
    finished = earlier.samples if earlier else []
    recorder = _Recorder(plan, finished)
    for note in plan.notes:
        recorder.say(note)
    try:
        with ExitStack() as stack:
            stack.enter_context(recorder)
            if earlier:
                recorder.writer = stack.enter_context(store.Writer(earlier.folder))
                finished = _read_quietly(earlier.folder).samples  # now that no one else can add
            request = executors.Request(
                plan=plan,
                perform=kinds.find(plan.kind).perform,
                observer=recorder,
                say=recorder.say,
                placement=where,
                near=next(filter(Path.is_dir, (out or Path("results", "new")).absolute().parents)),
                earlier=earlier.provenance if earlier else None,
            )
            session = stack.enter_context(executors.find(where.executor).connect(request))
            if earlier:
                store.check_resumable(earlier, session.provenance())
                folder, provenance = earlier.folder, earlier.provenance
            else:
                provenance = session.provenance() | {"placement": asdict(where)}
                new = out or store.fresh_folder(plan.kind)
                store.create(new, plan, provenance)
                recorder.writer, folder = stack.enter_context(store.Writer(new)), new
                if dropped := provenance["dropped_variables"]:
                    recorder.say(f"Ignoring {', '.join(dropped)}: settings come from -a alone.")
            count = f"{'up to ' if plan.checkpoints else ''}{len(plan.jobs) - len(finished)}"
            recorder.say(f"Running {count} jobs into {folder}")
            _execute(session, recorder, store.Run(folder, plan, provenance, list(finished)))
    except KeyboardInterrupt:
        if folder:
            recorder.say(f"Interrupted, {_kept(folder)}")
        return None
    except executors.Lost as error:
        if not folder:
            raise
        recorder.say(f"allocbench: error: {error}")
        recorder.say(f"Stopped, {_kept(folder)}")
        raise _Unfinished from None
    recorder.say(f"Finished in {duration(time.monotonic() - started)}")
    return folder


def _execute(session: executors.Session, recorder: _Recorder, run: store.Run) -> None:
    """Perform what is left of the plan, or as much of it as its kind wants."""
    recorder.samples = run.samples
    finished = {sample["job"] for sample in run.samples}
    for stage in run.plan.stages():
        if blocks := stage.remaining(finished):
            session.execute(blocks, run.folder)
        finished -= stage.jobs.keys()
        last = stage.blocks[-1].id
        # Samples beyond this checkpoint show that the run had already gone past it.
        if last in run.plan.checkpoints and not finished:
            kind = cast(kinds.OpenEnded, kinds.find(run.plan.kind))
            if reason := kind.enough(run):
                recorder.writer.stop(last, reason)
                return


def _read_quietly(folder: Path) -> store.Run:
    with warnings.catch_warnings(action="ignore", category=store.StoreWarning):
        return store.read(folder)


def _report(folder: Path) -> int:
    # Not before now: pandas starts threads, and has no business running beside a measurement.
    from allocbench import results

    report = results.make_report(_read_quietly(folder))
    click.echo(terminal.to_text([report], coloured=True), nl=False)
    charts = [figure for figure in report.figures if not figure.detail]
    saved = [folder / f"{figure.name}.png" for figure in charts]
    for figure, path in zip(charts, saved, strict=True):
        figures.save(figure, path)
    click.echo(f"\nResults: {folder}", err=True)
    for path in saved:
        click.echo(f"Chart:   {path}", err=True)
    return 1 if report.failed else 0
