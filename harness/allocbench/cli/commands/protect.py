"""allocbench protect"""

from functools import partial
from pathlib import Path
from typing import Any

import click

from allocbench.base.errors import UserError
from allocbench.cli import options
from allocbench.cli.trial_options import trial_options
from allocbench.model.plan import Kind
from allocbench.model.protect import ATTACK_BUDGET
from allocbench.model.trials import TrialRules

_SMALLEST_SIZE, _LARGEST_SIZE = 16, 1 << 20


@click.command("protect", epilog=options.ALLOC_HELP)
@click.option(
    "-b",
    "--probe",
    "names",
    metavar="PROBE",
    multiple=True,
    help="A probe, bug class or game from `allocbench list probes`, or a whole part: probes, "
    "persistent, layout, game, mimalloc-bench or juliet; or a CWE of Juliet, as CWE416. "
    "Repeat for several.  [default: all]",
)
@click.option(
    "--trials",
    metavar="N",
    type=click.IntRange(1, 1_000_000),
    help="Processes for each probe and size.  "
    "[default: 25; 10 for an attacker, 100 for a game, 5 for Juliet]",
)
@click.option(
    "--sizes",
    type=options.Counts(_LARGEST_SIZE),
    help=f"Object sizes in bytes, from {_SMALLEST_SIZE} to {_LARGEST_SIZE}.",
)
@click.option(
    "--attack-budget",
    metavar="N",
    type=click.IntRange(1, 1_000_000_000),
    default=ATTACK_BUDGET,
    show_default=True,
    help="The allocations that a persistent attacker may make. Large blocks count as several.",
)
@click.option(
    "--sprays",
    type=options.Counts(256),
    default="4,32",
    show_default=True,
    help="Victims in each round of a spraying game.",
)
@click.option(
    "--rounds",
    metavar="N",
    type=click.IntRange(1, 1000),
    default=500,
    show_default=True,
    help="The length of a game.",
)
@click.option(
    "--suite-dir",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="A built Juliet or mimalloc-bench tree, to run its heap cases or security programs too.",
)
@trial_options
@options.measuring
def command(flags: options.Measuring, rules: TrialRules, **own: Any) -> int:
    """Measure how often an allocator stops each kind of heap bug.

    Runs each probe in many fresh processes, sets an attacker who keeps trying on each kind of bug,
    measures how predictable the heap's layout is, and plays S2malloc's use-after-free game. A
    missed probe is a result, not a failure.
    """
    from allocbench.cli.driver import drive
    from allocbench.measure.protect.plan import ProtectOptions, make_plan

    chosen = ProtectOptions(rules=rules, **own)
    if chosen.sizes and min(chosen.sizes) < _SMALLEST_SIZE:
        raise UserError(f"--sizes must be at least {_SMALLEST_SIZE}, to hold a marker and a field")
    return drive(Kind.PROTECT, flags, partial(make_plan, chosen))
