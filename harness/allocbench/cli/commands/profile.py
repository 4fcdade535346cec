"""allocbench profile"""

from functools import partial
from typing import Any

import click

from allocbench.cli import options, workload
from allocbench.model.plan import Kind


@click.command("profile", epilog=options.ALLOC_HELP, context_settings=workload.CONTEXT)
@workload.workload
@workload.repeat(help="Timed blocks, which measure the differences that the samples explain.")
@options.measuring
def command(flags: options.Measuring, **own: Any) -> int:
    """Show how a workload uses the allocator, and why one allocator is slower than another.

    Counts the allocations of a suite, or of your own COMMAND, by size. Splits each allocator's
    extra CPU time into its own code, its work in libc and the kernel, and the program's slowdown.
    """
    from allocbench.cli.driver import drive
    from allocbench.measure.cost.plan import ProfileOptions, profile_plan

    return drive(Kind.PROFILE, flags, partial(profile_plan, ProfileOptions(**own)))
