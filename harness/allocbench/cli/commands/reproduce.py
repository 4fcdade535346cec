"""allocbench reproduce"""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from allocbench.base import paths
from allocbench.base.errors import UserError
from allocbench.cli import INTERRUPTED, options, placement, values

if TYPE_CHECKING:
    from allocbench.model.provenance import Placement
    from allocbench.papers.record import Record
    from allocbench.papers.running import Reproduction
    from allocbench.papers.studyfile import Source

_say = partial(click.echo, err=True)
_folder = partial(click.option, metavar="DIR", type=click.Path(path_type=Path))


@dataclass(frozen=True)
class _Choices:
    """The arguments that say what to measure."""

    names: tuple[str, ...]
    trees: tuple[Path, ...]
    suite_config: str | None
    generate_inputs: bool
    allocators: tuple[str, ...]
    only: tuple[str, ...]
    skip: tuple[str, ...]
    smallest: bool
    parameters: dict[str, str]

    @property
    def about_trees(self) -> bool:
        return bool(self.trees or self.suite_config or self.generate_inputs)


def _parameters(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    for text in (text for text in texts if "=" not in text):
        raise click.BadParameter(f"'{text}' is not NAME=VALUE.")
    pairs = (text.partition("=") for text in texts)
    # The study's commands run in its own folder, and the user's path starts from this one.
    return {
        name: str(paths.expand(value).absolute())
        if "/" in value and paths.expand(value).exists()
        else value
        for name, _sign, value in pairs
    }


@click.command(
    "reproduce",
    epilog="PAPER is freeguard, s2malloc, heapserver, dangzero, metalloc, overall for a "
    "comparison of every allocator, or all. Several share the runs that they have in common. "
    "STUDY.toml describes experiments of your own, and ARCHIVE is a file that `pack` made.",
)
@click.argument("names", metavar="PAPER...|STUDY.toml|ARCHIVE", nargs=-1)
@click.option(
    "--budget",
    metavar="TIME",
    callback=values.duration,
    help="Measure for at most this long, such as 90s or 2h.  [default: 10m for papers]",
)
@_folder(
    "--suite-dir",
    "trees",
    multiple=True,
    help="A PARSEC, SPEC, mimalloc-bench or Juliet tree that you built; repeat for several.",
)
@click.option("--suite-config", metavar="NAME", help="The SPEC config that built the tree.")
@options.generate_inputs
@click.option(
    "-a",
    "--allocator",
    "allocators",
    metavar="ALLOC",
    multiple=True,
    help="An allocator of your own, to add to the comparisons; repeat for several.",
)
@click.option("--only", metavar="EXPERIMENT", multiple=True, help="One that --dry-run names.")
@click.option("--skip", metavar="EXPERIMENT", multiple=True, help="One to leave out.")
@click.option(
    "--smallest",
    is_flag=True,
    help="Take the smallest sizes and fewest repeats, to see that everything runs.",
)
@click.option(
    "--set",
    "parameters",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_parameters,
    help="A value for one of the study's parameters; repeat for several.",
)
@click.option("--yes", is_flag=True, help="Build and run an archive without being asked.")
@_folder("--out", help="A new folder for the results.  [default: under results/]")
@_folder("--resume", help="Do what is left in this folder, with a new budget, and draw again.")
@click.option("--dry-run", is_flag=True, help="Show the commands, and build and run nothing.")
@placement.options
def command(
    where: Placement,
    budget: float | None,
    out: Path | None,
    resume: Path | None,
    dry_run: bool,
    yes: bool,
    **arguments: Any,
) -> int:
    """Run a paper's experiments or your own, and write their figures and tables.

    A paper's sizes and repeats are chosen to fit the budget. What this machine lacks is replaced
    or left out, and named with the reason.
    """
    from allocbench import store
    from allocbench.cli import studies
    from allocbench.papers import budgeting, packing, record, running

    choices = _Choices(**arguments)
    _check_folders(out, resume)
    earlier, file = record.read(resume) if resume else None, _file(choices.names)
    flags = placement.as_words(placement.settle(where, None))
    with ExitStack() as stack:
        if file and packing.is_archive(file.name) and not earlier:
            if not studies.agreed(file, choices.parameters, yes, dry_run):
                return int(not dry_run)
            out = out or store.fresh_folder("reproduce")
            drawn, source = stack.enter_context(studies.unpacked(file, out))
            asked = _study(None, source, file, choices, drawn)
        else:
            asked = _asked(earlier, file, choices)
        asked.home, asked.placement = asked.home or str(Path.cwd()), flags or asked.placement
        folder = resume or out or Path("results", "reproduce-DATE")
        most = budget or (math.inf if asked.study else budgeting.DEFAULT)
        work = running.Reproduction(asked, folder, most)
    if dry_run:
        _rehearse(work)
        return 0
    if not work.tasks and not resume:
        reasons = "; ".join(f"{name}: {why}" for name, why in asked.left_out.items())
        raise UserError(f"nothing can be run ({reasons})")
    work.folder = resume or out or store.fresh_folder("reproduce")
    return _carry_out(work)


def _check_folders(out: Path | None, resume: Path | None) -> None:
    from allocbench import store
    from allocbench.papers import record

    if out and resume:
        raise UserError("--resume continues in its own folder, so leave out --out")
    if out and (out / record.NAME).exists():
        raise UserError(f"{out} already holds results; choose another --out, or use --resume {out}")
    if out:
        store.check_unused(out)


def _carry_out(work: Reproduction) -> int:
    again = f"allocbench reproduce --resume {shlex.quote(str(work.folder))}"
    try:
        succeeded = work.carry_out(_say)
    except KeyboardInterrupt:
        _say(f"Interrupted, with every finished sample kept. Continue with: {again}")
        return INTERRUPTED
    succeeded &= _write(work)
    if work.record.left_out:
        _say(f"To go on with what was left out: {again}{' --budget TIME' * (not work.study)}")
    return 0 if succeeded else 1


def _file(names: tuple[str, ...]) -> Path | None:
    """Return the study or archive among the names. No paper has a dot or a slash in its name."""
    files = [Path(name) for name in names if "." in name or "/" in name]
    if files and len(names) > 1:
        raise UserError(f"give {files[0]} by itself, without papers or other files")
    if files and not files[0].is_file():
        raise UserError(f"{files[0]} is not a file; a folder of results goes after --resume")
    return files[0] if files else None


def _asked(earlier: Record | None, file: Path | None, choices: _Choices) -> Record:
    """Return the record of a study or of papers, which may continue an earlier one."""
    from allocbench.papers import packing, studyfile

    if file and not packing.is_archive(file.name):
        return _study(earlier, studyfile.Source.of(file, {}), file, choices)
    if earlier and earlier.study:
        return _study(earlier, earlier.study, file, choices)
    if choices.parameters or file:
        raise UserError("--set, studies and archives do not go with a paper's experiments")
    asked = _papers(earlier, choices)
    asked.smallest |= choices.smallest
    return asked


def _study(
    earlier: Record | None,
    source: Source,
    file: Path | None,
    choices: _Choices,
    drawn: Sequence[str] = (),
) -> Record:
    """A resumed study may be given again, to add experiments and outputs to it.

    `drawn` names the papers whose figures an archive's results serve.
    """
    from allocbench import papers
    from allocbench.cli import studies
    from allocbench.papers import studyfile
    from allocbench.papers.record import Record

    if choices.smallest or choices.about_trees or (choices.names and not file):
        raise UserError(
            "papers, --smallest, --generate-inputs, --suite-dir and --suite-config do not go with "
            "a study, whose commands say what to run; its parameters take --set"
        )
    if choices.allocators:
        raise UserError("a study names its own allocators, so leave out -a")
    if earlier and not earlier.study:
        raise UserError("that folder holds a paper's experiments; give --resume without the study")
    asked = earlier or Record([name for name in drawn if name in papers.names()])
    kept = asked.study.parameters if asked.study else source.parameters
    asked.study = replace(source, parameters=kept | choices.parameters)
    if not Path(source.home).is_dir():
        raise UserError(f"the study's folder {source.home} is gone; give the study's file again")
    path = file or Path(studyfile.NAME)
    studies.check(studyfile.read(asked.study, path), source.home, path)
    asked.only, asked.skip = list(choices.only), list(choices.skip)
    return asked


def _papers(earlier: Record | None, choices: _Choices) -> Record:
    from allocbench import papers
    from allocbench.allocators.specs import select
    from allocbench.papers import choosing
    from allocbench.papers.record import Record

    chosen = list(dict.fromkeys(n for name in choices.names for n in _expanded(name)))
    for name in chosen:
        papers.find(name)
    select(choices.allocators)
    machine = choosing.Machine(
        choosing.trees(choices.trees),
        choices.suite_config,
        list(choices.allocators),
        choices.generate_inputs,
    )
    if machine.generate_inputs and "parsec" not in machine.trees:
        raise UserError("--generate-inputs needs a PARSEC tree, given with --suite-dir")
    only, skip = list(choices.only), list(choices.skip)
    if earlier is None:
        if not chosen:
            raise UserError(f"name a paper: {', '.join(papers.names())} or all")
        return Record(chosen, machine, only, skip)
    if (chosen and chosen != earlier.papers) or (
        (choices.about_trees or choices.allocators) and machine != earlier.machine
    ):
        raise UserError(
            "those papers, trees or allocators are not the ones that this folder was started "
            "with; give --resume without them, or start a new folder"
        )
    if only or skip:
        earlier.only, earlier.skip = only, skip
    return earlier


def _expanded(name: str) -> list[str]:
    from allocbench import papers

    # A short budget goes to the first, so that is the comparison of everything.
    everything = sorted(papers.names(), key=lambda paper: paper != "overall")
    return everything if name == "all" else [name.lower()]


def _left_out(record: Record) -> None:
    from allocbench import papers

    for paper in map(papers.find, record.papers):
        for part in paper.omitted:
            click.echo(f"Not reproduced from {paper.title}: {part}.")
    for name, reason in record.left_out.items():
        click.echo(f"Left out {name}: {reason}.")


def _rehearse(work: Reproduction) -> None:
    from allocbench.cli.progress import duration
    from allocbench.papers.running import command_line

    for name, entry, seconds in work.rehearse():
        click.echo(name if work.study else f"{name}, about {duration(seconds)}")
        for note in (*entry.swaps, *entry.notes):
            click.echo(f"  {note}.")
        click.echo(f"  {command_line(entry.words, work.folder / name, work.record.placement)}\n")
    _left_out(work.record)


def _write(work: Reproduction) -> bool:
    from allocbench import papers
    from allocbench.cli import studies

    record, folder, succeeded = work.record, work.folder, True
    if work.study:
        studies.write_comparison(folder)
        succeeded = studies.write_outputs(work.study, record, folder)
    for name in record.papers:
        study, target = papers.load(name, folder), folder / "figures" / name
        click.echo(f"\n{study.paper.title}: {target / 'README.md'}")
        for sheet in study.save(target):
            state = "partly missing" if sheet.figures or sheet.tables else "missing"
            gap = f" ({state}: {sheet.missing})" if sheet.missing else ""
            click.echo(f"  {sheet.name}: {sheet.title}{gap}")
    click.echo()
    for name, entry in record.started.items():
        for note in (*entry.swaps, *entry.notes):
            click.echo(f"{name}: {note}.")
    _left_out(record)
    return succeeded
