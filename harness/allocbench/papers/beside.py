"""Sets the tables of an archive's results beside those of their reproduction."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from allocbench import store
from allocbench.measure.kinds import analyse
from allocbench.render.cells import ABSENT
from allocbench.render.report import Cell, Report, Table
from allocbench.reports.folders import make_report
from allocbench.store.reading import HEADER

_SIDES = ("packed", "here")


def _interleaved(packed: Table, here: Table) -> Table:
    keys, sides = here.key_columns, (packed, here)
    columns = list(dict.fromkeys(packed.columns[keys:] + here.columns[keys:]))

    def lines(*parts: list[list[Cell]]) -> Iterator[list[Cell]]:
        # A mark after a name, such as the one for start-up cost, may be on one side only.
        named = [{here.row_name(row).rstrip("*†"): row for row in rows} for rows in parts]
        for name in named[0] | named[1]:
            for side, table, rows in zip(_SIDES, sides, named, strict=True):
                if row := rows.get(name):
                    cells = dict(zip(table.columns[keys:], row[keys:], strict=True))
                    yield [*row[:keys], Cell(side), *(cells.get(c, ABSENT) for c in columns)]

    return replace(
        here,
        columns=[*here.columns[:keys], "measured", *columns],
        rows=list(lines(packed.rows, here.rows)),
        footer=list(lines(packed.footer, here.footer)),
        key_columns=keys + 1,
        text_columns=here.text_columns + 1,
        caption=here.caption + [f"Packed: {packed.title}."] * (packed.title != here.title),
    )


def _has_figures(table: Table) -> bool:
    names = {table.row_name(row) for row in table.rows}
    return not table.supporting and len(names) == len(table.rows)


def reports(packed: Path, here: Path) -> Iterator[Report]:
    """Yield a report for each experiment that both folders have."""
    for name in sorted(header.parent.name for header in here.glob(f"*/{HEADER}")):
        if not (packed / name / HEADER).is_file():
            continue
        old, new = (make_report(analyse(store.read(top / name))) for top in (packed, here))
        olds = {table.key: table for table in old.tables if _has_figures(table)}
        tables = [
            _interleaved(olds[t.key], t) for t in new.tables if t.key in olds and _has_figures(t)
        ]
        notes = [f"Packed: {old.subtitle}", f"Here: {new.subtitle}"]
        notes += [f"Packed: {text}" for text in old.warnings]
        notes += [f"Here: {text}" for text in new.warnings]
        subtitle = "Each figure comes from one run on one machine."
        yield Report(f"{name}: {new.title}", pd.DataFrame(), tables, notes, subtitle=subtitle)
