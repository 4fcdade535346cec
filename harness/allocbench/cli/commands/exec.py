"""allocbench exec"""

import click

from allocbench.base.errors import UserError
from allocbench.cli import options


@click.command(
    "exec", epilog=options.ALLOC_HELP, context_settings={"allow_interspersed_args": False}
)
@click.option(
    "-a",
    "--allocator",
    "allocators",
    metavar="ALLOC",
    multiple=True,
    required=True,
    help="The allocator.",
)
@click.argument("argv", metavar="-- COMMAND...", nargs=-1, required=True)
def command(allocators: tuple[str, ...], argv: tuple[str, ...]) -> None:
    """Run a command under an allocator, and exit as it does."""
    from allocbench.allocators.specs import parse
    from allocbench.execute.direct import become

    if len(allocators) > 1 or allocators[0] == "all":
        raise UserError("exec takes one allocator; to compare several, use `allocbench run`")
    become(parse(allocators[0]), argv)
