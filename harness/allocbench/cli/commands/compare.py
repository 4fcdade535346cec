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
    help="The largest rise in a cost that passes, or the largest fall in a rate, in points.",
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
    help="A metric that has a ratio, or defeated, stop_rate or rate for trials; "
    "repeat for several.",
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
    Two folders from `protect`, `cve replay` or `check` are compared by their rates or verdicts.
    """
    from allocbench import store
    from allocbench.model.plan import Kind
    from allocbench.reports.compare import changes, conformance, matching, protection
    from allocbench.reports.compare import report as reporting

    before, after = store.read(old), store.read(new)
    source = click.get_current_context().get_parameter_source("metrics")
    chosen = () if source is click.core.ParameterSource.DEFAULT else metrics
    if after.plan.kind is Kind.RUN:
        pair = matching.match(before, after, labels, metrics)
        report = reporting.report(changes.compare(pair, limit), fail_unresolved)
    elif after.plan.kind is not Kind.CHECK:
        report = protection.report(before, after, labels, chosen, limit, fail_unresolved)
    elif chosen:
        raise click.UsageError("--metric does not apply to the results of check")
    else:
        report = conformance.report(before, after, labels, fail_unresolved)
    destination.write([report])
    if destination.path or destination.format in ("csv", "json"):
        for line in (*report.warnings, report.notes[-1]):
            click.echo(line, err=True)
    return int(report.failed)
