"""allocbench debug"""

from functools import partial
from pathlib import Path

import click


@click.command("debug")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("case")
@click.option(
    "-a",
    "--allocator",
    "label",
    metavar="LABEL",
    help="One of the run's.  [default: the one that failed]",
)
@click.option(
    "--size",
    metavar="BYTES",
    type=click.IntRange(min=1),
    help="A probe's object size.  [default: the one that went worst]",
)
@click.option(
    "--step",
    metavar="N",
    type=click.IntRange(min=1),
    default=1,
    help="Of a benchmark with several commands, the one to debug.",
)
@click.option("--optimised", is_flag=True, help="Keep the plugin's usual build, instead of -O0.")
@click.argument("arguments", metavar="[-- GDB_ARGUMENT...]", nargs=-1)
def command(
    folder: Path,
    case: str,
    label: str | None,
    size: int | None,
    step: int,
    optimised: bool,
    arguments: tuple[str, ...],
) -> int:
    """Run a case or probe of a stored run again, under gdb.

    A plugin is built afresh from its sources, for debugging.
    """
    from allocbench import store
    from allocbench.measure import debugging

    request = debugging.Request(case, label, size, step, arguments)
    return debugging.debug(store.read(folder), request, optimised, partial(click.echo, err=True))
