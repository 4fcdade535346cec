"""allocbench check"""

from functools import partial
from typing import Any

import click

from allocbench.cli import options, values
from allocbench.model.plan import Kind


@click.command("check", epilog=options.ALLOC_HELP)
@click.option(
    "-b",
    "--case",
    "names",
    metavar="CASE",
    multiple=True,
    help="Only this case, from `allocbench list checks`; repeat for several.",
)
@click.option(
    "--thorough", is_flag=True, help="Add the heavy cases, which take minutes and 10 GiB."
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=values.Seconds(),
    default=60,
    show_default=True,
    help="A case that runs for longer has hung. Heavy cases get ten times as long.",
)
@options.measuring
def command(flags: options.Measuring, **own: Any) -> int:
    """Test whether an allocator is a correct malloc.

    Runs each case of the malloc contract in its own process, and exits with 1 if a must or
    glibc-compatible case fails.
    """
    from allocbench.cli.driver import drive
    from allocbench.measure.check.plan import CheckOptions, make_plan

    return drive(Kind.CHECK, flags, partial(make_plan, CheckOptions(**own)))
