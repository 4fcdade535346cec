"""The options that say what `run` and `profile` are to measure, declared once."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from allocbench.cli import options, values

_F = TypeVar("_F", bound=Callable[..., Any])
CONTEXT = {"allow_interspersed_args": False}  # flags after COMMAND are the command's

_OPTIONS = (
    click.option(
        "--suite",
        "suites",
        metavar="SUITE",
        multiple=True,
        help="A suite's name or manifest; repeat for several.  [default: quick]",
    ),
    click.option(
        "--suite-dir",
        metavar="DIR",
        type=click.Path(path_type=Path),
        help="The tree that you built, for a suite such as parsec.",
    ),
    click.option(
        "--suite-config",
        metavar="NAME",
        help="The SPEC config that built the tree.  [default: the only one that has]",
    ),
    click.option(
        "-b",
        "--benchmark",
        "benchmarks",
        metavar="NAME",
        multiple=True,
        help="Only this benchmark; repeat for several.",
    ),
    click.option("--size", metavar="SIZE", help="An input size, from `allocbench list suites`."),
    options.generate_inputs,
    click.option("--threads", type=options.Counts(4096), help="Thread counts, such as 1,2."),
    click.option(
        "--connections",
        type=options.Counts(4096),
        help="Numbers of connections to a server, such as 1,16,256.",
    ),
    click.option(
        "--timeout",
        metavar="SECONDS",
        type=values.Seconds(),
        help="Fail a workload that runs for longer.  [default: the suite's, or 3600]",
    ),
    click.option(
        "--output-check/--no-output-check",
        default=True,
        help="Whether output that is repeatable under glibc must match it.",
    ),
    click.option(
        "--exempt",
        metavar="PROGRAM",
        multiple=True,
        help="A helper program that the allocator need not serve, such as a static one.",
    ),
    click.option(
        "--stdin",
        metavar="FILE",
        type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
        help="The standard input of every sample.",
    ),
    click.argument("command", nargs=-1, metavar="[-- COMMAND...]"),
)


repeat = partial(
    click.option, "--repeat", metavar="N", type=click.IntRange(min=1), default=5, show_default=True
)


def workload(function: _F) -> _F:
    return values.declared(_OPTIONS, function)
