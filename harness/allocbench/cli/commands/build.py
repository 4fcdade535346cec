"""allocbench build"""

from pathlib import Path

import click

from allocbench.cli import options


@click.command("build", epilog=options.ALLOC_HELP)
@options.allocators
@options.arch
@click.option(
    "--prefix",
    metavar="DIR",
    type=click.Path(path_type=Path, file_okay=False, resolve_path=True),
    help="Install the shared and static libraries and a pkg-config file under DIR.",
)
def command(allocators: tuple[str, ...], arch: str, prefix: Path | None) -> None:
    """Build allocators into the cache, or install them, and print where they are."""
    from allocbench.allocators.specs import select
    from allocbench.build import installing
    from allocbench.build.libraries import library_of

    baseline, *others = select(allocators, arch)
    chosen = others or [baseline]
    if prefix:
        if not allocators:
            raise click.UsageError("--prefix needs -a, to say what to install")
        for allocator in chosen:
            installing.refuse_unfit(allocator)
    width = max(len(allocator.label) for allocator in chosen)
    for allocator in chosen:
        built = (
            installing.install(allocator, arch, prefix) if prefix else library_of(allocator, arch)
        )
        click.echo(f"{allocator.label:{width}}  {built}")
