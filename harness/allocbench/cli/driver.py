"""What every measuring command does with its plan: show it, or carry it out and report."""

import secrets
import shlex
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
from msgspec import structs

from allocbench import store
from allocbench.allocators import specs
from allocbench.base import target
from allocbench.base.errors import UserError
from allocbench.cli import INTERRUPTED, placement
from allocbench.cli.options import NOT_PLANNING, Measuring
from allocbench.cli.progress import Display, duration
from allocbench.execute import executors
from allocbench.execute.executors.protocol import Execution, Lost, Session
from allocbench.measure.cost import inputs, stopping
from allocbench.measure.kinds import analyse, performer
from allocbench.model.allocators import Allocator
from allocbench.model.plan import AnyPlan, Kind
from allocbench.model.provenance import Placement
from allocbench.model.runs import AnyRun, Run
from allocbench.model.samples import Sample
from allocbench.render import figures, terminal
from allocbench.render.report import Cell, Table

# Makes a plan from the allocators, the architecture and the seed.
Planner = Callable[[list[Allocator], str, int], AnyPlan]


def drive(kind: Kind, flags: Measuring, planner: Planner) -> int:
    """Plan, run and report, and return the exit status."""
    if flags.out and flags.resume:
        raise UserError("--resume continues in its own folder, so leave out --out")
    if flags.out:
        store.check_unused(flags.out)

    earlier = store.read(flags.resume) if flags.resume else None
    where = placement.settle(flags.placement, earlier.provenance if earlier else None)

    def make_plan() -> AnyPlan:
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
    if earlier and not earlier.missing:
        return _report(earlier.folder)
    if earlier and kind in (Kind.RUN, Kind.PROFILE) and (edited := inputs.edited_since(earlier)):
        raise UserError(
            f"cannot resume {earlier.folder}: the input {', '.join(edited)} has changed. Old and "
            "new samples would not be comparable, so restore it or start a new run"
        )
    try:
        folder = _carry_out(plan, flags.out, where, earlier)
    except _Unfinished:
        return 1
    return _report(folder) if folder else INTERRUPTED


def _check_same_work(kind: Kind, run: AnyRun, make_plan: Callable[[], AnyPlan]) -> None:
    folder = run.folder
    if run.plan.kind != kind:
        raise UserError(f"{folder} holds the results of `{run.plan.kind}`; resume it with that")
    # People repeat their first command line with --resume added, which is fine if nothing changed.
    planning = click.get_current_context().params.keys() - NOT_PLANNING
    if not any(map(placement.given, planning)):
        return
    asked = make_plan()
    if kind is Kind.RUN and not placement.given("timing"):  # the run may predate that flag
        timing = run.plan.settings.timing
        asked = replace(asked, settings=structs.replace(asked.settings, timing=timing))
    if not asked.same_work(run.plan):
        raise UserError(
            f"those flags ask for other work than {folder} was started with; "
            "give --resume alone to finish it, or start a new run"
        )


def _show(plan: AnyPlan, finished: list[Sample]) -> None:
    blocks = plan.remaining({sample.job for sample in finished})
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
    plan: AnyPlan, out: Path | None, where: Placement, earlier: AnyRun | None
) -> Path | None:
    """Run the plan, and return the folder of results, or None if the run was interrupted."""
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
                finished = store.read(earlier.folder, quietly=True).samples  # under the lock
            samples = list(finished)
            execution = Execution(
                plan=plan,
                performer=partial(performer, history=samples),
                history=samples,
                observer=recorder,
                say=recorder.say,
                placement=where,
                near=next(filter(Path.is_dir, (out or Path("results", "new")).absolute().parents)),
                earlier=earlier.provenance if earlier else None,
            )
            session = stack.enter_context(executors.find(where.executor).connect(execution))
            if earlier:
                store.check_resumable(earlier, session.provenance())
                folder, provenance = earlier.folder, earlier.provenance
            else:
                provenance = structs.replace(session.provenance(), placement=where)
                new = out or store.fresh_folder(plan.kind)
                store.create(new, plan, provenance)
                recorder.writer, folder = stack.enter_context(store.Writer(new)), new
                if dropped := provenance.dropped_variables:
                    recorder.say(f"Ignoring {', '.join(dropped)}: settings come from -a alone.")
            count = f"{'up to ' if plan.checkpoints else ''}{len(plan.jobs) - len(finished)}"
            recorder.say(f"Running {count} jobs into {folder}")
            _execute(session, recorder, Run(folder, plan, provenance, samples))
    except KeyboardInterrupt:
        if folder:
            recorder.say(f"Interrupted, {_kept(folder)}")
        return None
    except Lost as error:
        if not folder:
            raise
        recorder.say(f"allocbench: error: {error}")
        recorder.say(f"Stopped, {_kept(folder)}")
        raise _Unfinished from None
    recorder.say(f"Finished in {duration(time.monotonic() - started)}")
    return folder


def _execute(session: Session, recorder: _Recorder, run: AnyRun) -> None:
    """Perform what is left of the plan, or stop at a checkpoint if that is enough."""
    recorder.samples = run.samples
    finished = {sample.job for sample in run.samples}
    for stage in run.plan.stages():
        if blocks := stage.remaining(finished):
            session.execute(blocks, run.folder)
        finished -= stage.jobs.keys()
        last = stage.blocks[-1].id
        # Samples beyond this checkpoint show that the run had already gone past it.
        if last in run.plan.checkpoints and not finished and (reason := stopping.enough(run)):
            recorder.writer.stop(last, reason)
            return


def _report(folder: Path) -> int:
    # Reports need pandas, which starts threads, so they are loaded only after the measuring.
    from allocbench.reports.folders import make_report

    report = make_report(analyse(store.read(folder, quietly=True)))
    click.echo(terminal.to_text([report], coloured=True), nl=False)
    charts = [figure for figure in report.figures if not figure.detail]
    saved = [folder / f"{figure.name}.png" for figure in charts]
    for figure, path in zip(charts, saved, strict=True):
        figures.save(figure, path)
    click.echo(f"\nResults: {folder}", err=True)
    for path in saved:
        click.echo(f"Chart:   {path}", err=True)
    return 1 if report.failed else 0
