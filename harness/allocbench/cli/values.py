"""What the flags of several commands share: types of value, and a way to declare many."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_SECONDS = {"h": 3600, "m": 60, "s": 1}
_F = TypeVar("_F", bound=Callable[..., Any])


def declared(options: Sequence[Callable[[Any], Any]], function: _F) -> _F:
    """Give a command these options, in this order."""
    for option in reversed(options):
        function = option(function)
    return function


class Seconds(click.FloatRange):
    """Above zero and finite."""

    name = "number of seconds"

    def __init__(self) -> None:
        super().__init__(min=0, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        if not math.isfinite(seconds):
            self.fail(f"'{value}' is not a number of seconds.", param, ctx)
        return seconds


class Percentage(click.ParamType):  # type: ignore[type-arg]  # generic only from click 8.4
    """Gives a fraction. A bare 0.5 could mean half a percent or a half, so the sign is required."""

    name = "percent"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        found = re.fullmatch(rf"({_NUMBER}) ?%", str(value).strip())
        if not found or not math.isfinite(float(found[1])):
            self.fail(f"'{value}' is not a percentage with its sign, such as 5%.", param, ctx)
        return float(found[1]) / 100


def duration(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    """Convert a flag's text, such as 1h30m, to seconds."""
    if text is None:
        return None
    found = re.fullmatch(rf"(?:({_NUMBER})h)?(?:({_NUMBER})m)?(?:({_NUMBER})s?)?", text[:40])
    parts = zip(found.groups("0"), _SECONDS.values(), strict=True) if found else ()
    if not (seconds := sum(float(part) * unit for part, unit in parts)) or len(text) > 40:
        raise click.BadParameter(f"'{text}' is not a length of time such as 90s, 10m or 1h30m.")
    return seconds
