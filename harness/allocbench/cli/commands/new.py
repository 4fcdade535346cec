"""allocbench new"""

import shlex
from pathlib import Path

import click


@click.command("new")
@click.argument("name")
@click.option(
    "--dir",
    "parent",
    metavar="DIR",
    type=click.Path(path_type=Path),
    default=".",
    help="Where to make the folder NAME.  [default: here]",
)
def command(name: str, parent: Path) -> None:
    """Start an allocator of your own.

    Makes the folder NAME with a small plugin in it, which builds and passes `check` as it stands.
    """
    from allocbench.allocators import scaffold

    folder = scaffold.create(name, parent)
    argument = shlex.quote(str(folder) if folder.is_absolute() else f"./{folder}")
    click.echo(f"Made {folder}. Its code is in {name}.c. Try:")
    for verb in ("check", "protect", "run"):
        click.echo(f"  allocbench {verb} -a {argument}")
