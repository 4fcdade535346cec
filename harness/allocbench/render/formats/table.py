"""Tables for reading in a terminal."""

from collections.abc import Sequence

from allocbench.analyse.report import Report
from allocbench.render import terminal


def render(reports: Sequence[Report], to_stdout: bool) -> str:
    return terminal.to_text(reports, coloured=to_stdout)
