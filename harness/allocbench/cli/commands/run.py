"""allocbench run"""

import math
from functools import partial
from pathlib import Path
from typing import Any

import click

from allocbench.cli import options
from allocbench.errors import UserError


@click.command(
    "run", epilog=options.ALLOC_HELP, context_settings={"allow_interspersed_args": False}
)
@click.option(
    "--suite",
    "suites",
    metavar="SUITE",
    multiple=True,
    help="A suite's name or manifest; repeat for several.  [default: quick]",
)
@click.option(
    "--suite-dir",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="The tree that you built, for a suite such as parsec.",
)
@click.option(
    "-b",
    "--benchmark",
    "benchmarks",
    metavar="NAME",
    multiple=True,
    help="Only this benchmark; repeat for several.",
)
@click.option("--size", metavar="SIZE", help="An input size, from `allocbench list suites`.")
@click.option("--threads", type=options.Counts(4096), help="Thread counts, such as 1,2.")
@click.option(
    "--repeat",
    metavar="N",
    type=click.IntRange(min=1),
    default=5,
    show_default=True,
    help="Timed blocks.",
)
@click.option(
    "--memory-repeat",
    metavar="N",
    type=click.IntRange(min=1),
    help="Blocks that measure memory.  [default: --repeat, up to 3]",
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(min=0, min_open=True),
    help="Fail a workload that runs for longer.  [default: the suite's, or 3600]",
)
@click.option(
    "--output-check/--no-output-check",
    default=True,
    help="Whether output that is repeatable under glibc must match it.",
)
@click.option(
    "--exempt",
    metavar="PROGRAM",
    multiple=True,
    help="A helper program that the allocator need not serve, such as a static one.",
)
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@options.measuring
def command(flags: options.Measuring, **own: Any) -> int:
    """Measure time and memory against glibc.

    Runs a suite, or your own COMMAND, under each allocator in shuffled blocks.
    """
    from allocbench.cli.driver import drive
    from allocbench.kinds.run.planning import Wishes, make_plan

    wishes = Wishes(**own)
    if wishes.timeout is not None and not math.isfinite(wishes.timeout):
        raise UserError("--timeout must be a number of seconds")
    return drive("run", flags, partial(make_plan, wishes))
