"""Tables, figures and notes, in a form that every output format can show."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from allocbench.render.text import slug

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
    # The number to sort by, if the text does not start with it.
    value: float | None = field(default=None, compare=False)
    share: float | None = field(default=None, compare=False)  # 0 to 1: how deeply to shade it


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
    supporting: bool = False  # it gives the details of a broader table, so the page folds it away
    name: str = ""  # for --table and LaTeX's labels; by default the first words of the title

    @property
    def key(self) -> str:
        return slug(self.name or re.split("[:,]", self.title)[0])

    def row_name(self, row: Sequence[Cell]) -> str:
        return " ".join(cell.text for cell in row[: self.key_columns]).strip()


@dataclass(frozen=True)
class Figure:
    name: str  # the stem of its file
    size: tuple[float, float]  # inches
    draw: Callable[[matplotlib.figure.Figure], None]
    title: str = ""  # for the page around it; neither is drawn
    caption: str = ""
    detail: bool = False  # left out of the charts that a measuring command saves


@dataclass(frozen=True)
class Incident:
    """Jobs that failed in the same way, with the output of the first of them."""

    allocator: str
    case: str
    status: str
    detail: str
    count: int
    log: Path | None  # within the result folder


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
    # Those of the notes that give a reason to doubt the figures, such as a busy machine.
    warnings: list[str] = field(default_factory=list)
    source: str = ""  # the result folder; empty for a report across folders
    # The rest is shown only on the HTML page.
    incidents: list[Incident] = field(default_factory=list)
    provenance: list[Table] = field(default_factory=list)
    headline_last: bool = False  # the tables end with the broadest, as suits a terminal
    findings: list[Cell] = field(default_factory=list)  # its conclusions, each with its evidence
    topic: str = ""  # the heading of the section that it shares with others
    view: bool = False  # the page shows only one such report of a topic at a time


def told_apart(reports: Sequence[Report]) -> Iterator[Report]:
    """Give every table a key and a title of its own, by adding its folder where they repeat."""
    owners = Counter(key for report in reports for key in {table.key for table in report.tables})
    folders = Counter(Path(report.source).name for report in reports)
    taken: Counter[str] = Counter()
    for report in reports:
        folder = Path(report.source).name
        folder = folder if folders[folder] == 1 else report.source
        tables = []
        for table in report.tables:
            key, title = table.key, table.title
            if folder and owners[key] > 1:
                key, title = slug(f"{folder} {key}"), f"{title} ({folder})"
            taken[key] += 1
            key += f"-{taken[key]}" * (taken[key] > 1)
            tables.append(replace(table, name=key, title=title))
        yield replace(report, tables=tables)
