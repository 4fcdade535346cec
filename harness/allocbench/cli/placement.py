"""The flags that say where a plan is carried out."""

import re
from collections.abc import Callable
from dataclasses import fields, replace
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from allocbench.base.errors import UserError
from allocbench.cli import values
from allocbench.execute import executors
from allocbench.model.provenance import Placement, Provenance

NAMES = frozenset(field.name for field in fields(Placement))


def _bytes(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    size = re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?([mgt])i?b?", text, re.IGNORECASE)
    if not size or not float(size[1]):
        raise click.BadParameter(f"'{text}' is not a size such as 512M or 4G.")
    return int(float(size[1]) * 1024 ** (2 + "mgt".index(size[2].lower())))


def _cpu_list(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*", text):
        raise click.BadParameter(f"'{text}' is not a list of CPUs such as 0-3,8.")
    return text


def _absolute(_: click.Context, __: click.Parameter, paths: tuple[Path, ...]) -> list[str]:
    return [str(path.absolute()) for path in paths]


_OPTIONS = (
    click.option(
        "--executor",
        type=click.Choice(executors.NAMES),
        default="local",
        show_default=True,
        help="Where the jobs run.",
    ),
    click.option("--image", metavar="IMAGE", help="Docker: the image.  [default: allocbench:ARCH]"),
    click.option(
        "--cpuset", metavar="CPUS", callback=_cpu_list, help="Docker: only these CPUs, such as 0-3."
    ),
    click.option(
        "--memory-limit", metavar="SIZE", callback=_bytes, help="Docker: a limit, such as 4G."
    ),
    click.option(
        "--mount",
        metavar="PATH",
        multiple=True,
        type=click.Path(exists=True, path_type=Path),
        callback=_absolute,
        help="Docker: another file or folder that the jobs read; repeat for several.",
    ),
    click.option(
        "--sbatch",
        metavar="OPTION",
        multiple=True,
        help="Slurm: an option for sbatch, as in --sbatch=--time=60; repeat for several.",
    ),
    click.option("--share-nodes", is_flag=True, help="Slurm: do not ask for whole nodes."),
    click.option(
        "--array-size",
        metavar="N",
        type=click.IntRange(min=1),
        help="Slurm: at most this many tasks.  [default: 64]",
    ),
)


def options(function: Callable[..., int]) -> Callable[..., int]:
    """Give a command the options, which it receives as `where`."""

    @wraps(function)
    def gathered(**flags: Any) -> int:
        where = Placement(**{name: flags.pop(name) for name in NAMES})
        return function(where=where, **flags)

    return values.declared(_OPTIONS, gathered)


def given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def as_words(placement: Placement) -> list[str]:
    """Return the flags that were given, for another command's line."""
    words = []
    for name in (field.name for field in fields(Placement) if given(field.name)):
        flag, value = f"--{name.replace('_', '-')}", getattr(placement, name)
        value = f"{value / 2**20:.3f}M" if name == "memory_limit" else value
        several = value if isinstance(value, list | tuple) else [value]
        words += [flag if each is True else f"{flag}={each}" for each in several]
    return words


def settle(flags: Placement, provenance: Provenance | None) -> Placement:
    """Decide where to run. A resumed run keeps its executor, and any flag not given again."""
    placement = flags
    if provenance is not None:
        earlier = provenance.placement
        placement = replace(earlier, **{n: getattr(flags, n) for n in NAMES if given(n)})
        for name in ("executor", "image"):
            if getattr(placement, name) != getattr(earlier, name):
                raise UserError(f"a resumed run keeps the {name} it began with; leave out --{name}")
    for field in fields(Placement):
        owner = field.metadata.get("executor", placement.executor)
        if given(field.name) and owner != placement.executor:
            raise UserError(f"--{field.name.replace('_', '-')} needs --executor {owner}")
    return placement
