"""The options that several commands share, declared once."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

from allocbench.base import host
from allocbench.cli import placement, values
from allocbench.model.provenance import Placement

ALLOC_HELP = (
    "ALLOC is [label=]name[:option=value,...], label=/path/to/any.so[:env.NAME=value,...], "
    "or a folder with an allocator.toml."
)

allocators = click.option(
    "-a",
    "--allocator",
    "allocators",
    metavar="ALLOC",
    multiple=True,
    help="An allocator, or 'all'; repeat for several.  [default: freeguard, guarder, s2malloc]",
)
arch = click.option(
    "--arch",
    type=click.Choice(host.ARCHITECTURES),
    default=host.arch(),
    help="The target; another than this machine's is cross-built and emulated.",
)

_MEASURING = (
    allocators,
    click.option(
        "--out",
        metavar="DIR",
        type=click.Path(path_type=Path),
        help="A new folder for the results.  [default: under results/]",
    ),
    click.option(
        "--resume",
        metavar="DIR",
        type=click.Path(path_type=Path),
        help="Finish the interrupted run in this folder.",
    ),
    click.option("--dry-run", is_flag=True, help="Show the plan, and build and run nothing."),
    arch,
    click.option(
        "--page-size",
        type=click.Choice(["4K", "16K", "64K"], case_sensitive=False),
        callback=lambda _, __, text: text and int(text[:-1]) * 1024,
        help="The page size of an emulated --arch.  [default: this machine's]",
    ),
    click.option(
        "--seed",
        type=click.IntRange(min=0),
        metavar="N",
        help="Fixes the plan's random choices, such as its order.",
    ),
)


@dataclass(frozen=True)
class Measuring:
    allocators: tuple[str, ...]
    out: Path | None
    resume: Path | None
    dry_run: bool
    placement: Placement
    arch: str | None  # None for that of the machine that does the work
    page_size: int | None
    seed: int | None


# These say where and how a plan is carried out. Every other flag goes into making it.
NOT_PLANNING = frozenset({"out", "resume", "dry_run", *placement.NAMES})


def measuring(function: Callable[..., int]) -> Callable[..., int]:
    """Give a command the shared options, which it receives as a `Measuring`, its first argument."""

    @wraps(function)
    def gathered(where: Placement, **flags: Any) -> int:
        flags["placement"] = where
        flags["arch"] = flags["arch"] if placement.given("arch") else None
        shared = {field.name: flags.pop(field.name) for field in fields(Measuring)}
        return function(Measuring(**shared), **flags)

    return values.declared(_MEASURING, placement.options(gathered))


class Counts(click.ParamType):  # type: ignore[type-arg]  # generic only from click 8.4
    """Whole numbers separated by commas, such as 1,2,4."""

    name = "N[,N...]"

    def __init__(self, most: int) -> None:
        self._range = click.IntRange(1, most)

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[int]:
        words = [word.strip() for word in str(value).split(",")]
        if not all(word.isdecimal() for word in words):
            self.fail(f"'{value}' is not a list of whole numbers such as 1,2,4.", param, ctx)
        return list(dict.fromkeys(self._range.convert(int(word), param, ctx) for word in words))


generate_inputs = click.option(
    "--generate-inputs",
    is_flag=True,
    help="Use generated stand-ins for the PARSEC inputs that your tree lacks.",
)
