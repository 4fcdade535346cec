"""The papers' evaluations, to run here and to set beside what they printed (docs/reproducing.md).

Each is a module in evaluations/ with a `PAPER`, and its printed numbers are in numbers/.

    >>> study = papers.load("freeguard", "results/reproduce-…")
    >>> study["figure 4"].figures[0].savefig("runtime.pdf")
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, cast

from allocbench.base import discovery

if TYPE_CHECKING:
    from os import PathLike

    from allocbench.papers.model import Paper
    from allocbench.papers.study import Study

__all__ = ["find", "load", "names"]
_EVALUATIONS = f"{__name__}.evaluations"


def names() -> list[str]:
    return discovery.names(_EVALUATIONS)


def find(name: str) -> Paper:
    return cast("Paper", discovery.module(_EVALUATIONS, name, "paper").PAPER)


def load(name: str, results: str | PathLike[str]) -> Study:
    """Return a paper's figures and tables, from a folder that `allocbench reproduce` wrote."""
    from allocbench.papers.study import Study

    return Study(name, Path(results))
