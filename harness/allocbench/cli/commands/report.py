"""allocbench report"""

import contextlib
import gc
from collections.abc import Iterator
from pathlib import Path

import click

from allocbench.base.errors import UserError
from allocbench.cli import output


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Pause the garbage collector, which would keep visiting millions of acyclic objects."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


@click.command("report")
@click.argument("dirs", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path))
@output.options
@click.option("--details", is_flag=True, help="Add the long tables, such as each probe and size.")
@click.option(
    "--data",
    metavar="NAME",
    help="Other figures for csv or json: `tradeoff`, or from protect `layout` or `curves`.",
)
@click.option(
    "--rank-by",
    type=click.Choice(["defeated", "stopped"]),
    default="defeated",
    show_default=True,
    help="The protection that the page and `--data tradeoff` rank by: persistent attackers "
    "defeated, or single bugs stopped.",
)
@click.option(
    "--emulated-ratios",
    is_flag=True,
    help="Give cost ratios for emulated runs too, marked as such.",
)
def command(
    dirs: tuple[Path, ...],
    destination: output.Destination,
    details: bool,
    data: str | None,
    rank_by: str,
    emulated_ratios: bool,
) -> None:
    """Report on stored results."""
    if data and destination.format not in ("csv", "json"):
        raise UserError("--data chooses the rows of csv or json; add --format csv")
    with _uncollected():
        from allocbench import store
        from allocbench.measure.kinds import analyse
        from allocbench.reports import folders
        from allocbench.reports.tradeoff import report as tradeoff
        from allocbench.reports.tradeoff.model import RankBy

        analyses = [analyse(run) for run in store.read_runs(dirs, emulated_ratios)]
        if destination.format == "html":
            reports = folders.page_reports(analyses, RankBy(rank_by))
        elif data == "tradeoff":
            if not (reports := tradeoff.reports(analyses, RankBy(rank_by))):
                raise UserError("--data tradeoff needs a folder of `run` or `protect`")
            # Rows have no place for notes.
            for warning in dict.fromkeys(text for each in reports for text in each.warnings):
                click.echo(warning, err=True)
        else:
            reports = [folders.make_report(analysis, details, data) for analysis in analyses]
            reports += folders.joined_reports(analyses)
    destination.write(reports)
