"""allocbench profile"""

from functools import partial
from typing import Any

import click

from allocbench.cli import options, workload
from allocbench.model.plan import Kind


@click.command("profile", epilog=options.ALLOC_HELP, context_settings=workload.CONTEXT)
@workload.workload
@options.measuring
def command(flags: options.Measuring, **own: Any) -> int:
    """Show how a workload uses the allocator.

    Counts the allocations of a suite, or of your own COMMAND, by size, and samples how much of its
    time is spent inside each allocator.
    """
    from allocbench.cli.driver import drive
    from allocbench.measure.cost.plan import profile_plan
    from allocbench.measure.cost.suites.selecting import WorkloadOptions

    return drive(Kind.PROFILE, flags, partial(profile_plan, WorkloadOptions(**own)))
