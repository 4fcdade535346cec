"""What a kind makes of its samples, in a form that any renderer can show."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import matplotlib.figure
    import pandas as pd

Tone = Literal["plain", "good", "bad", "muted", "failed"]


@dataclass(frozen=True)
class Cell:
    """Plain text, never markup. The tone only stresses what the text already says."""

    text: str
    detail: str = ""  # shown after the text, less prominently: an interval, say
    tone: Tone = "plain"


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    footer: list[list[Cell]] = field(default_factory=list)  # totals
    key_columns: int = 1  # repeated if a wide table has to be split
    text_columns: int = 1  # this many are aligned left, and the rest right
    caption: list[str] = field(default_factory=list)  # paragraphs between the title and the rows
    command: str = ""  # after the caption, and kept on one line so that it can be copied
    detail: bool = False  # so long that it is shown only when asked for


@dataclass(frozen=True)
class Figure:
    name: str  # the stem of its file
    size: tuple[float, float]  # inches
    draw: Callable[[matplotlib.figure.Figure], None]


@dataclass
class Report:
    title: str
    frame: pd.DataFrame  # what csv and json hold
    tables: list[Table]
    notes: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    failed: bool = False  # makes the measuring command exit with status 1
    subtitle: str = ""
    # Figures that do not fit the frame's columns, which csv and json give by name.
    data: dict[str, Callable[[], pd.DataFrame]] = field(default_factory=dict)
