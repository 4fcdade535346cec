"""A testbed for secure heap allocators: what they cost and what they stop."""

from __future__ import annotations

from typing import TYPE_CHECKING

from allocbench.base.errors import UserError
from allocbench.base.version import __version__

if TYPE_CHECKING:
    from os import PathLike

    import pandas as pd

__all__ = ["UserError", "__version__", "load"]


def load(*dirs: str | PathLike[str]) -> pd.DataFrame:
    """Return the raw samples of one or more result folders, one row a sample."""
    # Imported here so that the command line starts without pandas.
    from allocbench.reports import samples

    return samples.load(dirs)
