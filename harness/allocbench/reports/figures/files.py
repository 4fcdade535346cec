"""Drawing and saving, for callers of the API."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path

import matplotlib.figure

from allocbench.base.errors import unknown
from allocbench.base.files import replacing
from allocbench.render import figures
from allocbench.render.canvas import Canvas, blank
from allocbench.render.report import Figure
from allocbench.reports.figures.selecting import Names, NoData, Width, as_list, inches


def drawn(found: Sequence[Figure], needs: str) -> Canvas:
    if not found:
        raise NoData(f"nothing to draw: the selected results have no {needs}")
    return figures.make(found[0])


def canvas(width: Width = "column", height: float = 2.2) -> AbstractContextManager[Canvas]:
    """`with canvas() as figure:` gives an empty figure, for a drawing of your own in our style."""
    return blank((inches(width) or figures.COLUMN, height))


def save(
    figure: matplotlib.figure.Figure, stem: str | PathLike[str], formats: Names = figures.FORMATS
) -> list[Path]:
    """Write `stem.pdf` and the other formats, making the folder if it is missing."""
    paths = [Path(f"{Path(stem)}.{each}") for each in as_list(formats)]
    for each in as_list(formats):
        if each not in figures.FORMATS:
            raise unknown("format", each, figures.FORMATS)
    Path(stem).parent.mkdir(parents=True, exist_ok=True)
    for path in paths:
        with replacing(path) as staged:
            figure.savefig(staged)
    return paths
