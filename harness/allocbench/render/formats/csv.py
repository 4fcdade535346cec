"""Comma-separated values, one row a figure."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from allocbench.analyse.report import Report


def _inert(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if formula else value


def render(reports: Sequence[Report], to_stdout: bool) -> str:
    # As objects, whole numbers stay whole beside another kind's empty cells.
    frame = pd.concat([report.frame.astype(object) for report in reports], ignore_index=True)
    inert = pd.DataFrame({name: list(map(_inert, frame[name])) for name in frame}, dtype=object)
    return inert.to_csv(index=False, lineterminator="\n")
