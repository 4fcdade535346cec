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
    "--emulated-ratios",
    is_flag=True,
    help="Give cost ratios for emulated runs too, marked as such.",
)
def command(
    dirs: tuple[Path, ...],
    destination: output.Destination,
    details: bool,
    data: str | None,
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

        analyses = [analyse(run) for run in store.read_runs(dirs, emulated_ratios)]
        if destination.format == "html":
            reports = folders.page_reports(analyses)
        elif data == "tradeoff":
            if not (reports := tradeoff.reports(analyses)):
                raise UserError("--data tradeoff needs a folder of `run` or `protect`")
        else:
            reports = [folders.make_report(analysis, details, data) for analysis in analyses]
            reports += folders.joined_reports(analyses)
    destination.write(reports)
