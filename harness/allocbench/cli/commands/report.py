"""allocbench report"""

from pathlib import Path

import click

from allocbench.errors import UserError
from allocbench.render import formats


@click.command("report")
@click.argument("dirs", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--format",
    "format_name",
    type=click.Choice(formats.names()),
    help="[default: by the extension of --output, or table]",
)
@click.option(
    "-o",
    "--output",
    metavar="PATH",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Write to this file instead of stdout.",
)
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
    format_name: str | None,
    output: Path | None,
    details: bool,
    data: str | None,
    emulated_ratios: bool,
) -> None:
    """Report on stored results."""
    from allocbench import overview, results
    from allocbench.store.reading import HEADER, SAMPLES

    if output and output.resolve().name in (HEADER, SAMPLES) and output.exists():
        raise UserError(f"{output} holds results, which are never overwritten; choose another name")
    extension = output.suffix.removeprefix(".").lower() if output else ""
    format_name = format_name or (extension if extension in formats.names() else "table")
    if data and format_name not in ("csv", "json"):
        raise UserError("--data chooses the rows of csv or json; add --format csv")
    runs = results.read_runs(dirs, emulated_ratios)
    if format_name == "html":
        reports = results.page_reports(runs)
    elif data == "tradeoff":
        if not (reports := overview.reports(runs)):
            raise UserError("--data tradeoff needs a folder of `run` or `protect`")
    else:
        reports = [results.make_report(run, details, data) for run in runs]
        reports += results.joined_reports(runs)
    text = formats.find(format_name).render(reports, to_stdout=output is None)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8", errors="backslashreplace")
    else:
        click.echo(text, nl=False)
