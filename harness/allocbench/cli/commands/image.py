"""allocbench image"""

import click

from allocbench.base import host
from allocbench.base.errors import UserError


@click.group("image")
def command() -> None:
    """Manage the image that --executor docker runs in."""


@command.command("build")
@click.option(
    "--arch",
    type=click.Choice(host.ARCHITECTURES),
    help="The target; another than the engine's is emulated.  [default: the engine's]",
)
@click.option("--base", metavar="IMAGE", help="The base image.  [default: debian:bookworm-slim]")
@click.option(
    "--bootstrap", is_flag=True, help="Make the base with mmdebstrap, and use no image registry."
)
@click.option("--tag", metavar="IMAGE", help="The image's name.  [default: allocbench:ARCH]")
@click.option("--no-cache", is_flag=True, help="Reuse nothing, and so get the newest packages.")
def build(
    arch: str | None, base: str | None, bootstrap: bool, tag: str | None, no_cache: bool
) -> None:
    """Build the image on the Docker engine, and print its name and id."""
    from allocbench.execute.executors.docker import engine, images
    from allocbench.render.text import printable

    def say(line: str) -> None:
        click.echo(printable(click.unstyle(line)), err=True)

    if base and bootstrap:
        raise UserError("--bootstrap makes the base image, so leave out --base")
    with engine.reach() as reached:
        arch = arch or reached.arch
        name = tag or images.default_name(arch)
        if bootstrap:
            base = images.bootstrap(reached, no_cache, say)
        click.echo(f"{name} {images.build(reached, name, arch, base, no_cache, say)}")
