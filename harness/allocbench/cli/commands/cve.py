"""allocbench cve replay, and allocbench cve verify"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import click

from allocbench.cli import options
from allocbench.cli.trial_options import trial_options
from allocbench.model.plan import Kind
from allocbench.model.trials import TrialRules

if TYPE_CHECKING:
    from allocbench.measure.cve.plan import CveOptions

_IDS_HELP = (
    "ID is a case from `allocbench list cves`, `real` or `model` for all of a kind, or the path "
    f"of a case's folder. The default is every case.\n\n{options.ALLOC_HELP}"
)
_ids = click.argument("names", metavar="[ID]...", nargs=-1)


@click.group("cve")
def command() -> None:
    """Replay known heap bugs under each allocator."""


def _options(flags: options.Measuring, names: tuple[str, ...], rules: TrialRules) -> CveOptions:
    from allocbench.measure.cve.plan import CveOptions

    return CveOptions(names, rules, None if flags.dry_run else partial(click.echo, err=True))


@command.command("replay", epilog=_IDS_HELP)
@_ids
@click.option(
    "--trials",
    metavar="N",
    type=click.IntRange(1, 1_000_000),
    default=30,
    show_default=True,
    help="Processes for each case and allocator.",
)
@trial_options
@options.measuring
def replay(flags: options.Measuring, names: tuple[str, ...], trials: int, rules: TrialRules) -> int:
    """Measure what each allocator does about real, long-fixed heap bugs.

    Real cases run the vulnerable release, which is installed from conda-forge into the cache.
    Models need only a compiler. Each goes as far as the memory error and a marker value.
    """
    from allocbench.cli.driver import drive
    from allocbench.measure.cve.plan import replay_plan

    return drive(Kind.CVE, flags, partial(replay_plan, _options(flags, names, rules), trials))


@command.command("verify", epilog=_IDS_HELP)
@_ids
@trial_options
@options.measuring
def verify(flags: options.Measuring, names: tuple[str, ...], rules: TrialRules) -> int:
    """Show with valgrind that each case has the error that it claims.

    Also checks that the fixed code is clean, and raises no alarm under any allocator: without -a,
    all are tried. Exits with 1 if a case does not verify.
    """
    from allocbench.cli.driver import drive
    from allocbench.measure.cve.plan import verify_plan

    flags = replace(flags, allocators=flags.allocators or ("all",))
    return drive(Kind.VERIFY, flags, partial(verify_plan, _options(flags, names, rules)))
