"""allocbench path"""

import click

from allocbench.cli import options


@click.command("path")
@click.argument("name")
@options.arch
def command(name: str, arch: str) -> None:
    """Print the path of an allocator's library, building it if needed."""
    from allocbench.build.libraries import library_of
    from allocbench.execute.preload import loadable
    from allocbench.manifests.allocators import parse

    click.echo(loadable(library_of(parse(name, arch), arch)))
