"""allocbench pack"""

from pathlib import Path

import click

from allocbench.base.errors import UserError


@click.command("pack")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="ARCHIVE",
    type=click.Path(path_type=Path, dir_okay=False),
    help="A new file.  [default: DIR.tar.gz]",
)
@click.option("--dry-run", is_flag=True, help="List the sources, and write nothing.")
def command(folder: Path, output: Path | None, dry_run: bool) -> None:
    """Make an archive from which others can reproduce a study.

    DIR is a folder that `reproduce` wrote. The archive has the study, the command lines, the
    sources of your plugins and suites, the versions and the results.
    """
    from allocbench.papers.packing import Contents
    from allocbench.render.text import printable

    output = output or Path(f"{folder.resolve()}.tar.gz")
    if not output.name.endswith((".tar.gz", ".tgz")):
        raise UserError(f"{output} must end in .tar.gz, by which `reproduce` knows an archive")
    if output.exists() and not dry_run:
        raise UserError(f"{output} exists; choose another --output")
    contents = Contents(folder)
    for name in contents.sources:
        click.echo(printable(name))
    for name in contents.needs:
        click.echo(f"Used, but not packed: {printable(name)}", err=True)
    if not dry_run:
        output.parent.mkdir(parents=True, exist_ok=True)
        contents.write(output)
        click.echo(f"Wrote {output}. It has this machine's name and paths, and the logs.", err=True)
