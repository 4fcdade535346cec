"""allocbench list"""

import json

import click

from allocbench.base import discovery

_LISTINGS = "allocbench.cli.listings"


@click.command("list")
@click.argument("what", required=False, type=click.Choice(discovery.names(_LISTINGS)))
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects, each with a name.")
def command(what: str | None, as_json: bool) -> None:
    """List what can be measured, with options and sizes."""
    names = [what] if what else discovery.names(_LISTINGS)
    listings = {name: discovery.module(_LISTINGS, name, "listing") for name in names}
    if as_json:
        items = [
            item | {"type": name.removesuffix("s")}
            for name, listing in listings.items()
            for item in listing.items()
        ]
        click.echo(json.dumps(items, indent=2))
        return

    from allocbench.render import terminal

    tables = [table for listing in listings.values() for table in listing.tables(bool(what))]
    click.echo(terminal.to_text(tables, coloured=True), nl=False)
