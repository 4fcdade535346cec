"""One self-contained page, which asks nothing of the network."""

from collections.abc import Sequence

from allocbench.analyse.report import Report
from allocbench.render import page


def render(reports: Sequence[Report], to_stdout: bool) -> str:
    return page.render(reports)
