"""One self-contained page, which asks nothing of the network."""

from collections.abc import Sequence

from allocbench.render import page
from allocbench.render.report import Report


def render(reports: Sequence[Report], to_stdout: bool) -> str:
    return page.render(reports)
