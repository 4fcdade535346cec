"""allocbench compare"""

from pathlib import Path

import click

from allocbench.cli import output, values


@click.command("compare")
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@click.option(
    "--fail-above",
    "limit",
    type=values.Percentage(),
    default="5%",
    show_default=True,
    help="The largest rise in a cost that passes.",
)
@click.option(
    "--fail-unresolved",
    is_flag=True,
    help="Also fail if a rise cannot be ruled out, or if NEW lacks a benchmark or allocator.",
)
@click.option(
    "-a",
    "--allocator",
    "labels",
    metavar="LABEL",
    multiple=True,
    help="Only this allocator; repeat for several.",
)
@click.option(
    "--metric",
    "metrics",
    metavar="NAME",
    multiple=True,
    default=("time", "memory"),
    show_default=True,
    help="A metric that has a ratio; repeat for several.",
)
@output.options
def command(
    old: Path,
    new: Path,
    limit: float,
    fail_unresolved: bool,
    labels: tuple[str, ...],
    metrics: tuple[str, ...],
    destination: output.Destination,
) -> int:
    """Test for regressions between two stored runs.

    Compares each allocator's ratios to glibc in the folder NEW with those in OLD. Exits with 1 if
    one has risen by more than the limit, beyond the noise, or if a benchmark has begun to fail.
    """
    from allocbench import store
    from allocbench.reports.compare import changes, matching
    from allocbench.reports.compare import report as reporting

    pair = matching.match(store.read(old), store.read(new), labels, metrics)
    report = reporting.report(changes.compare(pair, limit), fail_unresolved)
    destination.write([report])
    if destination.path or destination.format in ("csv", "json"):
        for line in (*report.warnings, report.notes[-1]):
            click.echo(line, err=True)
    return int(report.failed)
