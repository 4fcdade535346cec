"""Draws tables for a terminal."""

import sys
from collections.abc import Sequence

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from allocbench.render.report import Cell, Report, Table
from allocbench.render.text import printable

_STYLES = {"plain": "", "good": "green", "bad": "yellow", "muted": "dim", "failed": "bold red"}
_GAP = 2
_PROSE_WIDTH = 100
_UNLIMITED = 10_000


def console(coloured: bool) -> Console:
    """Return stdout's console if that is a terminal and `coloured`, or else a plain, wide one."""
    if coloured and sys.stdout.isatty():
        return Console(highlight=False, markup=False, emoji=False)
    return Console(width=_UNLIMITED, color_system=None, highlight=False, markup=False, emoji=False)


def _column(cells: Sequence[Cell], padded: bool) -> list[Text]:
    """Details are padded to one width, so that the figures before them line up."""
    width = max((cell_len(cell.detail) for cell in cells), default=0)
    texts = []
    for cell in cells:
        text = Text.assemble((printable(cell.text), _STYLES[cell.tone]))
        if cell.detail or (padded and width and cell.tone != "failed"):
            text.append(" " + printable(cell.detail).ljust(width, "\N{NO-BREAK SPACE}"), "dim")
        texts.append(text)
    return texts


def _groups(widths: list[int], table: Table, available: int) -> list[list[int]]:
    """Split the columns into tables that fit. A table of prose wraps instead."""
    if table.text_columns >= len(widths):
        return [list(range(len(widths)))]
    keys = list(range(table.key_columns))
    groups = [keys.copy()]
    for index in range(table.key_columns, len(widths)):
        needed = sum(widths[column] + _GAP for column in groups[-1]) + widths[index]
        if needed > available and groups[-1] != keys:
            groups.append(keys.copy())
        groups[-1].append(index)
    return groups


def print_table(out: Console, table: Table) -> None:
    rows = table.rows + table.footer
    headers = [Text(printable(name)) for name in table.columns]
    columns = [
        _column([row[index] for row in rows], padded=index >= table.text_columns)
        for index in range(len(headers))
    ]
    widths = [
        max(text.cell_len for text in (header, *column))
        for header, column in zip(headers, columns, strict=True)
    ]
    out.print(Text(printable(table.title), "bold"))
    for paragraph in table.caption:
        out.print(Text(printable(paragraph)), width=min(out.width, _PROSE_WIDTH))
    if table.command:
        out.print(Text(f"$ {printable(table.command)}", "dim"), soft_wrap=True)
    for group in _groups(widths, table, out.width):
        drawn = rich.table.Table(
            box=box.HORIZONTALS, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
        )
        for index in group:
            left = index < table.text_columns
            drawn.add_column(headers[index], justify="left" if left else "right", overflow="fold")
        for number in range(len(rows)):
            drawn.add_row(
                *(columns[index][number] for index in group),
                end_section=number == len(table.rows) - 1,
                style="bold" if number >= len(table.rows) else None,
            )
        out.print(drawn)
        out.print()


def print_report(out: Console, report: Report) -> None:
    out.print(Text(printable(report.title), "bold"))
    out.print(Text(printable(report.subtitle), "dim"), end="\n\n")
    for table in report.tables:
        print_table(out, table)
    notes = rich.table.Table.grid(padding=(0, 1))
    notes.add_column()
    notes.add_column(overflow="fold")
    for note in report.notes:
        notes.add_row("-", Text(printable(note)))
    if report.notes:
        out.print(notes)


def to_text(parts: Sequence[Report | Table], coloured: bool) -> str:
    out = console(coloured)
    with out.capture() as captured:
        for part in parts:
            if isinstance(part, Table):
                print_table(out, part)
            else:
                print_report(out, part)
                out.print()
    lines = captured.get().replace("\N{NO-BREAK SPACE}", " ").rstrip().split("\n")
    return "".join(line.rstrip() + "\n" for line in lines)
