"""The numbers that the papers print, from numbers/PAPER.toml, and tables that set ours beside them.

Every value is kept as the text that was printed, with the place where it stands.
"""

import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from allocbench.analyse.report import Cell, Table

MEASURED = "measured"
ABSENT = Cell("–", tone="muted")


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
        """The cell that the first names' row and the last name's column share."""
        *key, column = names
        row = next(row for row in self.rows if row[: len(key)] == key)
        return row[self.columns.index(column)]

    def number(self, *names: str) -> float:
        """A percentage comes back as a fraction."""
        text = self.text(*names).replace(",", "")
        return float(text.rstrip("%x")) / (100 if text.endswith("%") else 1)

    def ratio(self, *names: str) -> float:
        """A cost against the baseline, whether it is printed as 20% or as 1.2x."""
        return self.number(*names) + self.text(*names).endswith("%")

    def beside(self, title: str, measured: Iterable[Sequence[Cell]]) -> Table:
        """Our rows, which have the same columns, each under the paper's row of the same name."""
        rows = [
            [*row[: self.keys], Cell(source), *row[self.keys :]]
            for source, own in (
                (MEASURED, measured),
                (
                    f"paper, {self.where}",
                    ([Cell(t) if t else ABSENT for t in r] for r in self.rows),
                ),
            )
            for row in own
        ]
        order = list(dict.fromkeys(row[0].text.lower() for row in rows))
        rows.sort(key=lambda r: (order.index(r[0].text.lower()), r[self.keys].text == MEASURED))
        columns = [*self.columns[: self.keys], "source", *self.columns[self.keys :]]
        return Table(title, columns, rows, key_columns=self.keys + 1, text_columns=self.keys + 1)


def read(name: str) -> dict[str, Printed]:
    data = tomllib.loads((Path(__file__).parent / "numbers" / f"{name}.toml").read_text("utf-8"))
    paper = data.pop("paper")
    return {key: Printed(paper, **table) for key, table in data.items()}
