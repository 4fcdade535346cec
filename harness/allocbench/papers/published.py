"""The numbers that the papers print, from numbers/PAPER.toml, and tables that set ours beside them.

Every value is kept as the text that was printed, with the place where it stands.
"""

import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from allocbench.render.cells import ABSENT
from allocbench.render.report import Cell, Table

MEASURED = "measured"


@dataclass(frozen=True)
class Printed:
    paper: str
    where: str
    columns: list[str]
    rows: list[list[str]]
    keys: int = 1  # this many columns name a row

    @property
    def source(self) -> str:
        return f"{self.paper}, {self.where}"

    def text(self, *names: str) -> str:
        """Return a cell. The last name is that of its column, and the others name its row."""
        *key, column = names
        row = next(row for row in self.rows if row[: len(key)] == key)
        return row[self.columns.index(column)]

    def number(self, *names: str) -> float:
        """Return a cell as a number. A percentage is returned as a fraction."""
        text = self.text(*names).replace(",", "")
        return float(text.rstrip("%x")) / (100 if text.endswith("%") else 1)

    def ratio(self, *names: str) -> float:
        """Return a cost ratio, whether it is printed as 20% or as 1.2x."""
        return self.number(*names) + self.text(*names).endswith("%")

    def beside(self, title: str, measured: Iterable[Sequence[Cell]]) -> Table:
        """Make a table in which each measured row stands under the paper's row of the same name."""
        ours = [[*row[: self.keys], Cell(MEASURED), *row[self.keys :]] for row in measured]
        where = f"paper, {self.where}"
        theirs = [
            [Cell(text) if text else ABSENT for text in (*r[: self.keys], where, *r[self.keys :])]
            for r in self.rows
        ]
        # The names that we measured come first. Within one name, the paper's rows come first.
        groups = list(dict.fromkeys(_name(row, 1) for row in ours + theirs))
        names = list(dict.fromkeys(_name(row, self.keys) for row in theirs + ours))
        rows = sorted(
            theirs + ours,
            key=lambda row: (groups.index(_name(row, 1)), names.index(_name(row, self.keys))),
        )
        columns = [*self.columns[: self.keys], "source", *self.columns[self.keys :]]
        return Table(title, columns, rows, key_columns=self.keys + 1, text_columns=self.keys + 1)


def _name(row: Sequence[Cell], columns: int) -> tuple[str, ...]:
    return tuple(cell.text.lower() for cell in row[:columns])


def read(name: str) -> dict[str, Printed]:
    data = tomllib.loads((Path(__file__).parent / "numbers" / f"{name}.toml").read_text("utf-8"))
    paper = data.pop("paper")
    return {key: Printed(paper, **table) for key, table in data.items()}
