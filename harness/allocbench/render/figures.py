"""Saves figures, in one style."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from allocbench.analyse.report import Figure

# Okabe and Ito's colour-blind-safe palette, with a hatch for print in grey.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")
_HATCHES = ("", "///", "...", "\\\\\\", "xxx")
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "hatch.linewidth": 0.5,
    "legend.frameon": False,
    "text.parse_math": False,  # labels are the user's text
}


def bar_styles(labels: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Keyword arguments for each allocator's bars."""
    return {
        label: {
            "facecolor": _COLOURS[index % len(_COLOURS)],
            "hatch": _HATCHES[index % len(_HATCHES)],
            "edgecolor": "white",
            "linewidth": 0.4,
        }
        for index, label in enumerate(labels)
    }


def save(figure: Figure, path: Path) -> None:
    # Imported here because it takes longer than most reports do.
    import matplotlib
    import matplotlib.figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = matplotlib.figure.Figure(figsize=figure.size, layout="constrained")
        figure.draw(canvas)
        canvas.savefig(path, dpi=150)
