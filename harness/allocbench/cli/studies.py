"""The steps of `reproduce` that only a user's study or an archive has."""

import contextlib
import io
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from allocbench.base.errors import UserError, unknown
from allocbench.base.files import write_atomically
from allocbench.base.version import __version__
from allocbench.cli import cli
from allocbench.papers import packing, studyfile
from allocbench.papers.record import Record
from allocbench.papers.studyfile import OUTPUTS, UNPACKED, StudyFile
from allocbench.render.text import printable
from allocbench.store.reading import HEADER

_RESERVED = ("out", "resume", "dry_run", "output")  # `reproduce` gives these itself
_BESIDE = "beside-packed"


def _parsed(words: Sequence[str], where: str) -> dict[str, Any]:
    """Return a command line's values, or refuse it with the place where it was written."""
    command: click.Command = cli
    rest = list(words)
    try:
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), rest.pop(0)) or cli
        # Without its help option, a command cannot end this process.
        with command.make_context(words[0], rest, help_option_names=[]) as context:
            given = (
                n
                for n in _RESERVED
                if context.get_parameter_source(n) is click.core.ParameterSource.COMMANDLINE
            )
            if flag := next(given, None):
                raise UserError(f"{where}: leave out --{flag.replace('_', '-')}")
            return context.params
    except click.UsageError as error:
        raise UserError(f"{where}: {error.format_message()}") from None


def check(study: StudyFile, home: str, path: Path) -> None:
    """Refuse a mistake in any command line now, and not after hours of measuring."""
    with contextlib.chdir(home):
        for each in study.experiments:
            where = f"{path}: experiments.{each.workloads[0].name}.command"
            if (
                _parsed([*each.verb.split(), *each.flags], where).get("command")
                and "--" not in each.flags
            ):
                raise UserError(f"{where}: put -- before your own command")
    for name, words in study.outputs.items():
        for folder in _parsed(words, f"{path}: outputs.{name}")["dirs"]:
            if str(folder) not in study.folders:
                problem = unknown("experiment", str(folder), study.folders)
                raise UserError(f"{path}: outputs.{name}: {problem}")


def _describe(path: Path, index: packing.Index, study: StudyFile, top: Path) -> Iterator[str]:
    yield f"{path} was packed by allocbench {index.allocbench}, and this is {__version__}."
    sources = sorted(file for file in (top / "sources").rglob("*") if not file.is_dir())
    if sources:
        yield "It has these files, which its commands may build and run with your privileges:"
        yield from (f"  {file.relative_to(top)}" for file in sources)
    yield f"These commands would run in {index.home}:"
    for each in study.experiments:
        allocators = [word for text in each.allocators for word in ("-a", text)]
        line = shlex.join(["allocbench", *each.verb.split(), *allocators, *each.flags])
        yield f"  {line.replace(f'{top.resolve()}/', '')}"
    yield from (f"It used {name}, and does not hold it." for name in index.needs)
    if names := study.parameters:
        yield f"--set can change: {', '.join(sorted(names))}."


def agreed(path: Path, parameters: Mapping[str, str], yes: bool, dry_run: bool) -> bool:
    """Say what an archive would build and run, and return whether to go ahead."""
    with tempfile.TemporaryDirectory() as top:
        index, source = packing.unpack(path, Path(top))
        source = replace(source, parameters=source.parameters | dict(parameters))
        study = studyfile.read(source, path / studyfile.NAME)
        for line in _describe(path, index, study, Path(top)):
            click.echo(printable(line), err=not dry_run)
    if dry_run or yes:
        return not dry_run
    if not sys.stdin.isatty():
        raise UserError("an archive runs its author's code; if you trust it, add --yes")
    return click.confirm("Build and run this?", err=True)


@contextlib.contextmanager
def unpacked(path: Path, folder: Path) -> Iterator[tuple[list[str], studyfile.Source]]:
    """Yield an archive's papers and study. If those are then refused, nothing is left behind."""
    try:
        index, source = packing.unpack(path, folder / UNPACKED)
        yield index.papers, source
    except UserError:
        shutil.rmtree(folder / UNPACKED, ignore_errors=True)
        raise


def _draw(study: StudyFile, words: list[str], path: Path) -> str:
    """Run one output's command in the folder of results, and return what it lacks."""
    from allocbench import store

    folders = list(map(str, _parsed(words, str(path))["dirs"]))
    absent = [name for name in folders if not Path(name, HEADER).is_file()]
    if absent == folders:
        raise UserError(f"there are no results of {', '.join(absent)}")
    rest = list(words[1:])
    for name in absent:
        rest.remove(name)
    runs = (store.read(Path(name), quietly=True) for name in folders if name not in absent)
    labels = {label for run in runs for label in run.plan.labels}
    names = [f"--name={label}={name}" for label, name in study.names.items() if label in labels]
    with contextlib.redirect_stdout(io.StringIO()):
        status = cli.main([words[0], *names, f"--output={path}", *rest], standalone_mode=False)
    if status:
        raise UserError("it was written, but no allocator meets its --require")
    return f" (without {', '.join(absent)})" * bool(absent)


def write_outputs(study: StudyFile, asked: Record, folder: Path) -> bool:
    """Write what the study asks for, and return whether all that has results could be made."""
    succeeded = True
    click.echo(f"\n{printable(study.title)}:")
    for name, words in study.outputs.items():
        try:
            with contextlib.chdir(folder):
                remark = _draw(study, words, Path(OUTPUTS, name))
        except UserError as error:
            # A limit that could not be judged has not been met, whatever was left out.
            gate = _parsed(words, name).get("requirements")
            excused = not gate and not asked.left_out.keys().isdisjoint(words)
            remark = f" ({'not made' if excused else 'failed'}: {error})"
            succeeded &= excused
        click.echo(printable(f"  {folder / OUTPUTS / name}{remark}"))
    return succeeded


def write_comparison(folder: Path) -> None:
    from allocbench.papers import beside
    from allocbench.render import formats

    if reports := list(beside.reports(folder / UNPACKED / packing.RESULTS, folder)):
        click.echo(f"\n{formats.find('table').render(reports, to_stdout=True)}", nl=False)
        path = folder / OUTPUTS / f"{_BESIDE}.md"
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, formats.find("md").render(reports, to_stdout=False))
        click.echo(f"\nThese tables are also in {path}")
