"""allocbench run"""

from functools import partial
from typing import Any

import click

from allocbench.cli import options, values, workload
from allocbench.model.cost import Timing
from allocbench.model.plan import Kind


def _precision(_: click.Context, __: click.Parameter, fraction: float | None) -> float | None:
    if fraction is not None and not 0 < fraction <= 1:
        raise click.BadParameter("it must be above 0% and up to 100%, such as 2%.")
    return fraction


@click.command("run", epilog=options.ALLOC_HELP, context_settings=workload.CONTEXT)
@workload.workload
@workload.repeat(help="Timed blocks; with --precision, the fewest.")
@click.option(
    "--memory-repeat",
    metavar="N",
    type=click.IntRange(min=1),
    help="Blocks that measure memory.  [default: --repeat, up to 3]",
)
@click.option(
    "--precision",
    type=values.Percentage(),
    callback=_precision,
    help="Repeat until every interval on time or score is this narrow, such as 2%.",
)
@click.option(
    "--budget",
    metavar="TIME",
    callback=values.duration,
    help="Repeat for at most this long, such as 90s or 2h.  [default: 10m with --precision]",
)
@click.option(
    "--timing",
    type=click.Choice([timing.value for timing in Timing]),
    default=Timing.AUTO.value,
    show_default=True,
    callback=lambda _, __, name: Timing(name),
    help="Let the allocators take short turns, which cancels noise, or run one after another. "
    "auto takes turns where that is sound.",
)
@click.option("--control", is_flag=True, help="Run glibc a second time, to show the noise floor.")
@click.option("--perf", is_flag=True, help="Add a pass that reads perf's counters.")
@click.option("--syscalls", is_flag=True, help="Add a pass that counts mmap, brk and their kin.")
@options.measuring
def command(flags: options.Measuring, **own: Any) -> int:
    """Measure time and memory against glibc.

    Runs a suite, or your own COMMAND, under each allocator in shuffled blocks.
    """
    from allocbench.cli.driver import drive
    from allocbench.measure.cost.plan import RunOptions, run_plan

    return drive(Kind.RUN, flags, partial(run_plan, RunOptions(**own)))
