"""allocbench build"""

import click

from allocbench.cli import options


@click.command("build", epilog=options.ALLOC_HELP)
@options.allocators
@options.arch
def command(allocators: tuple[str, ...], arch: str) -> None:
    """Build allocators into the cache, and print where they are."""
    from allocbench.allocators.specs import select
    from allocbench.build.libraries import library_of

    baseline, *others = select(allocators, arch)
    chosen = others or [baseline]
    width = max(len(allocator.label) for allocator in chosen)
    for allocator in chosen:
        click.echo(f"{allocator.label:{width}}  {library_of(allocator, arch)}")
