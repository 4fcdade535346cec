"""allocbench plot"""

from pathlib import Path

import click

from allocbench.base.files import write_atomically
from allocbench.cli import selecting


@click.command("plot")
@click.argument("dirs", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    default="figures",
    show_default=True,
    type=click.Path(path_type=Path, file_okay=False),
    help="The folder to write to.",
)
@click.option(
    "--format",
    "formats",
    multiple=True,
    type=click.Choice(["pdf", "svg", "png"]),
    help="Repeatable.  [default: all three]",
)
@click.option(
    "--width",
    metavar="column|page|INCHES",
    help="[default: a column of 3.33 inches, or a page of 7 where that would be illegible]",
)
@click.option("--figure", "names", metavar="NAME", multiple=True, help="Only this figure.")
@selecting.options
@click.option(
    "-m",
    "--metric",
    "metrics",
    metavar="NAME",
    multiple=True,
    help="Any metric of the CSV report.  [default: time and memory]",
)
@click.option("--absolute", is_flag=True, help="Draw bars in the metric's unit, not as ratios.")
@click.option("--percent", is_flag=True, help="Write a ratio of 1.25 as 25%.")
def command(
    dirs: tuple[Path, ...],
    output: Path,
    formats: tuple[str, ...],
    width: str | None,
    names: tuple[str, ...],
    chosen: selecting.Chosen,
    metrics: tuple[str, ...],
    absolute: bool,
    percent: bool,
) -> None:
    """Draw figures for a paper from stored results."""
    from allocbench.render import figures, tex
    from allocbench.reports.figures import plotting, save

    scope = chosen.scope(dirs, width)
    found = plotting.figures(scope, plotting.PlotOptions(names, metrics, absolute, percent))
    formats = formats or figures.FORMATS
    for figure in found:
        for path in save(figures.make(figure).settled(), output / figure.name, formats):
            click.echo(path)
        if "pdf" in formats:
            path = output / f"{figure.name}.tex"
            write_atomically(path, tex.figure(figure, output))
            click.echo(path)
