"""--format and --output, for the commands that write a report on stored results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from allocbench.base.errors import UserError
from allocbench.base.files import write_atomically
from allocbench.render import formats

if TYPE_CHECKING:
    from allocbench.render.report import Report

_T = TypeVar("_T")
_EXTENSIONS = {"htm": "html", "markdown": "md", "tex": "latex"}  # beside each format's own name

_FORMAT = click.option(
    "--format",
    "format_name",
    type=click.Choice(formats.names()),
    help="[default: by the extension of --output, or table]",
)
_OUTPUT = click.option(
    "-o",
    "--output",
    metavar="PATH",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Write to this file instead of stdout.",
)


@dataclass(frozen=True)
class Destination:
    format: str
    path: Path | None  # None for stdout

    def write(self, reports: Sequence[Report]) -> None:
        text = formats.find(self.format).render(reports, to_stdout=self.path is None)
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path, text)
        else:
            click.echo(text, nl=False)


def _destination(format_name: str | None, path: Path | None) -> Destination:
    from allocbench.store.reading import COMPRESSED_SAMPLES, HEADER, SAMPLES, STOP

    if (
        path
        and path.resolve().name in (HEADER, SAMPLES, COMPRESSED_SAMPLES, STOP)
        and path.exists()
    ):
        raise UserError(f"{path} holds results, which are never overwritten; choose another name")
    extension = path.suffix.removeprefix(".").lower() if path else ""
    implied = _EXTENSIONS.get(extension, extension)
    return Destination(format_name or (implied if implied in formats.names() else "table"), path)


def options(function: Callable[..., _T]) -> Callable[..., _T]:
    """Give a command the two options, which it receives as `destination`."""

    @wraps(function)
    def gathered(format_name: str | None, output: Path | None, **flags: Any) -> _T:
        return function(destination=_destination(format_name, output), **flags)

    return _FORMAT(_OUTPUT(gathered))
