"""Tables for reading in a terminal."""

from collections.abc import Sequence

from allocbench.render import terminal
from allocbench.render.report import Report


def render(reports: Sequence[Report], to_stdout: bool) -> str:
    return terminal.to_text(reports, coloured=to_stdout)
