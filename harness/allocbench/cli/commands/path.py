"""allocbench path"""

import click

from allocbench.base.errors import UserError
from allocbench.cli import options


@click.command("path")
@click.argument("name", required=False)
@click.option(
    "--include",
    is_flag=True,
    help="Print the folder of its public header instead, or without NAME that of allocbench.h.",
)
@click.option("--pass", "llvm_pass", is_flag=True, help="Print its LLVM pass plugin instead.")
@options.arch
def command(name: str | None, include: bool, llvm_pass: bool, arch: str) -> None:
    """Print the path of an allocator's library, building it if needed."""
    from allocbench.allocators import catalogue
    from allocbench.allocators.specs import parse
    from allocbench.build import extras
    from allocbench.build.libraries import library_of
    from allocbench.execute.preload import loadable

    if include and llvm_pass:
        raise UserError("path prints one path; give either --include or --pass")
    if name is None:
        if not include:
            raise click.UsageError("Missing argument 'NAME'.")
        click.echo(catalogue.HEADERS)
        return
    allocator = parse(name, arch)
    if include:
        click.echo(extras.headers_of(allocator))
    elif llvm_pass:
        click.echo(extras.pass_of(allocator))
    else:
        click.echo(loadable(library_of(allocator, arch)))
