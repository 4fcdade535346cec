"""A matplotlib figure that keeps our style to itself, and leaves the caller's settings alone."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import matplotlib
import matplotlib.figure

from allocbench.render.figures import FONT, POINTS

_STYLE: Any = {
    "font.family": FONT,
    "font.size": POINTS,
    "text.parse_math": False,  # labels are the user's text
    "text.hinting": "none",  # so that text is as wide in a PNG as in a PDF
    "pdf.fonttype": 42,  # TrueType: publishers refuse Type 3
    "ps.fonttype": 42,
    "svg.fonttype": "path",
    "svg.hashsalt": "allocbench",  # the same results give the same bytes
    "savefig.dpi": 300,
    "figure.labelsize": "medium",
    "figure.titlesize": "medium",
    "axes.titlesize": "medium",
    "axes.titlepad": 3,
    "axes.labelpad": 2.5,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.9",
    "grid.linewidth": 0.4,
    "hatch.linewidth": 0.4,
    "lines.linewidth": 1,
    "lines.markersize": 3,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0.3,
    "legend.columnspacing": 1,
    "legend.handlelength": 2,
    "legend.handleheight": 0.9,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    **{
        f"{axis}tick.major.{name}": value
        for axis in "xy"
        for name, value in (("size", 2), ("width", 0.5), ("pad", 2))
    },
}
_UNDATED = {
    "pdf": {"CreationDate": None},
    "svg": dict.fromkeys(("Date", "Creator", "Type", "Format")),
}
_NOTEBOOK_DPI = 160


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    defaults = {k: v for k, v in matplotlib.rcParamsDefault.items() if not k.startswith("backend")}
    with matplotlib.rc_context(defaults | _STYLE):
        yield


class Canvas(matplotlib.figure.Figure):
    title = ""  # for the page around it; neither is drawn
    caption = ""

    def settled(self) -> Self:
        """Fix the layout. Otherwise matplotlib draws the figure twice for every save."""
        with _styled():
            if engine := self.get_layout_engine():
                engine.execute(self)
            self.set_layout_engine(None)
        return self

    def savefig(self, fname: Any, **options: Any) -> None:
        """Save in our style, because matplotlib reads the settings for fonts only when saving."""
        suffix = Path(fname).suffix[1:].lower() if isinstance(fname, str | Path) else ""
        if metadata := _UNDATED.get(options.get("format") or suffix):
            options.setdefault("metadata", metadata)
        with _styled():
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        """Return the picture that a notebook shows, even if pyplot was never imported."""
        out = io.BytesIO()
        self.savefig(out, format="png", dpi=_NOTEBOOK_DPI)
        return out.getvalue()


@contextlib.contextmanager
def blank(size: tuple[float, float]) -> Iterator[Canvas]:
    """Yield an empty figure. Our style applies to whatever is drawn within the context."""
    with _styled():
        yield Canvas(figsize=size, dpi=_NOTEBOOK_DPI, layout="constrained")
