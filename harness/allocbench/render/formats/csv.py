"""Comma-separated values, one row a figure."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from allocbench.render.report import Report
from allocbench.render.text import printable


def _inert(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = printable(value)  # a bare carriage return would start a new row, and so a new cell
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def render(reports: Sequence[Report], to_stdout: bool) -> str:
    # As objects, whole numbers stay whole beside another kind's empty cells.
    frame = pd.concat([report.frame.astype(object) for report in reports], ignore_index=True)
    inert = pd.DataFrame({name: list(map(_inert, frame[name])) for name in frame}, dtype=object)
    return inert.to_csv(index=False, lineterminator="\n")
