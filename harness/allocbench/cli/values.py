"""Types of value that the flags of several commands take."""

import math
import re
from typing import Any

import click

NUMBER = r"(?:\d+\.?\d*|\.\d+)"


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


class Percentage(click.ParamType[float]):
    """Gives a fraction. A bare 0.5 could mean half a percent or a half, so the sign is required."""

    name = "percent"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        found = re.fullmatch(rf"({NUMBER}) ?%", str(value).strip())
        if not found or not math.isfinite(float(found[1])):
            self.fail(f"'{value}' is not a percentage with its sign, such as 5%.", param, ctx)
        return float(found[1]) / 100
