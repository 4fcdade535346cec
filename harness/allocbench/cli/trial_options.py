"""The options of the commands that run trials of heap bugs, declared once."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from allocbench.base.errors import UserError
from allocbench.cli import values
from allocbench.model.trials import TrialRules

_OPTIONS = (
    click.option(
        "--timeout",
        metavar="SECONDS",
        type=values.Seconds(),
        default=10,
        show_default=True,
        help="A trial that runs for longer has hung.",
    ),
    click.option(
        "--trial-memory",
        "memory_mib",
        metavar="MIB",
        type=click.IntRange(1, 1 << 20),
        default=2048,
        show_default=True,
        help="A trial with more resident memory is killed.",
    ),
    click.option(
        "--drain",
        "drain_ms",
        metavar="MS",
        type=click.IntRange(0, 1000),
        default=0,
        help="Time for an allocator that frees asynchronously to catch up before it is judged.",
    ),
    click.option(
        "--diagnostic",
        metavar="REGEX",
        default="",
        help="How a foreign allocator reports misuse on stderr, outside its own calls.",
    ),
)


def trial_options(function: Callable[..., int]) -> Callable[..., int]:
    """Give a command these options. It receives them as `rules`, for its plan's settings."""

    @wraps(function)
    def gathered(*arguments: Any, **flags: Any) -> int:
        rules = TrialRules(**{name: flags.pop(name) for name in TrialRules.__struct_fields__})
        try:
            re.compile(rules.diagnostic)
        except re.error as error:
            raise UserError(f"--diagnostic is not a regular expression: {error}") from None
        return function(*arguments, rules=rules, **flags)

    return values.declared(_OPTIONS, gathered)
