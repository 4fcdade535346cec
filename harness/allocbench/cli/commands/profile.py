"""allocbench profile"""

from functools import partial
from typing import Any

import click

from allocbench.cli import options, workload


@click.command("profile", epilog=options.ALLOC_HELP, context_settings=workload.CONTEXT)
@workload.workload
@options.measuring
def command(flags: options.Measuring, **own: Any) -> int:
    """Show how a workload uses the allocator.

    Counts the allocations of a suite, or of your own COMMAND, by size, and samples how much of its
    time is spent inside each allocator.
    """
    from allocbench.cli.driver import drive
    from allocbench.kinds.profile.planning import make_plan
    from allocbench.kinds.run.selecting import Workload

    return drive("profile", flags, partial(make_plan, Workload(**own)))
