"""allocbench report"""

import contextlib
import gc
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import click

from allocbench.base.errors import UserError
from allocbench.cli import output, selecting
from allocbench.model.allocators import BASELINE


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
@selecting.options
@click.option(
    "--table",
    "tables",
    metavar="NAME",
    multiple=True,
    help="Only this table, such as time, memory or defeated. Globs work.",
)
@click.option(
    "--require",
    "requirements",
    metavar="LIMIT",
    multiple=True,
    help="Name the best-protected allocator within limits such as 'cpu<=1.10', or exit with 1.",
)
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
    chosen: selecting.Chosen,
    tables: tuple[str, ...],
    requirements: tuple[str, ...],
    details: bool,
    data: str | None,
    rank_by: str,
    emulated_ratios: bool,
) -> int:
    """Report on stored results."""
    as_rows = destination.format in ("csv", "json")
    if data and not as_rows:
        raise UserError("--data chooses the rows of csv or json; add --format csv")
    if tables and as_rows:
        raise UserError(f"{destination.format} has rows and no tables, so leave out --table")
    if requirements and data:
        raise UserError("--require has rows of its own, so leave out --data")
    if (requirements or data == "tradeoff") and chosen.baseline != BASELINE:
        raise UserError(f"allocators are ranked against {BASELINE}, so leave out --baseline")
    with _uncollected():
        from allocbench.reports import folders, selection
        from allocbench.reports.tradeoff import limits
        from allocbench.reports.tradeoff import report as tradeoff
        from allocbench.reports.tradeoff.model import RankBy

        wanted, by = list(map(limits.Limit.parse, requirements)), RankBy(rank_by)
        scope = chosen.scope(dirs, emulated_ratios=emulated_ratios)
        analyses = selection.analyses(scope)
        ranked = cache(partial(selection.for_ranking, scope, analyses))
        decision = [limits.report(wanted, tradeoff.rankings(ranked(), by))] if wanted else []
        if destination.format == "html":
            reports = decision + folders.page_reports(analyses, by, ranked())
        elif decision and not tables:
            reports = decision
        elif data == "tradeoff":
            if not (reports := tradeoff.reports(ranked(), by)):
                raise UserError("--data tradeoff needs a folder of `run` or `protect`")
            # Rows have no place for notes.
            for warning in dict.fromkeys(text for each in reports for text in each.warnings):
                click.echo(warning, err=True)
        else:
            reports = [folders.make_report(a, details or bool(tables), data) for a in analyses]
            reports += folders.joined_reports(analyses) + decision
            if tables and chosen.baseline == BASELINE:
                reports += tradeoff.reports(ranked(), by)
        reports = selection.with_tables(reports, tables) if tables else reports
    destination.write(reports)
    if decision and (destination.path or as_rows):
        click.echo(" ".join(decision[0].tables[0].caption), err=True)
    return int(any(each.failed for each in decision))
