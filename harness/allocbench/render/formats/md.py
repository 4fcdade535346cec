"""GitHub-flavoured Markdown."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from allocbench.render.report import Cell, Report, Table
from allocbench.render.text import printable

# An underscore inside a word is not emphasis, and names such as max_rss read better unescaped.
# The last two keep a bare address from becoming a link.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_BLOCK_START = re.compile(r"^(?=[-+])|^\d+(?=[.)](?: |$))")


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", html.escape(printable(text), quote=False))


def paragraph(text: str) -> str:
    """Escape a text, and also any start of it that would open a list or draw a rule."""
    return _BLOCK_START.sub(r"\g<0>\\", _escape(text).lstrip())


def _cell(cell: Cell, strong: bool = False) -> str:
    text = _escape(cell.text)
    text = f"**{text}**" if strong and text else text
    return f"{text} ({_escape(cell.detail)})" if cell.detail else text


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table_lines(table: Table) -> Iterator[str]:
    yield _row(map(_escape, table.columns))
    yield _row("---" if n < table.text_columns else "---:" for n in range(len(table.columns)))
    for row in table.rows:
        yield _row(map(_cell, row))
    for row in table.footer:
        yield _row(_cell(cell, strong=True) for cell in row)


def render(reports: Sequence[Report], to_stdout: bool) -> str:
    blocks = []
    for report in reports:
        blocks += [f"## {_escape(report.title)}", paragraph(report.subtitle)]
        for table in report.tables:
            blocks += [f"### {_escape(table.title)}", *map(paragraph, table.caption)]
            blocks += [f"    {printable(table.command)}"] * bool(table.command)
            blocks.append("\n".join(table_lines(table)))
        if report.notes:
            blocks.append("\n".join(f"- {paragraph(note)}" for note in report.notes))
    return "\n\n".join(blocks) + "\n"
