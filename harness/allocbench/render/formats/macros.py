"""A LaTeX macro for every figure in the tables, so that a paper's prose cannot go stale."""

from collections.abc import Iterator, Sequence

from allocbench.render import tex
from allocbench.render.report import Report, Table, told_apart
from allocbench.render.text import slug

_HEAD = r"""% From allocbench report. \input it in the preamble.
% \allocvalue{TABLE}{ROW}{COLUMN} is a figure, and
% \allocinterval{TABLE}{ROW}{COLUMN} is what its table has in brackets.
\providecommand\allocfigure[2]{\ifcsname allocbench:#1:#2\endcsname
  \csname allocbench:#1:#2\endcsname
  \else\PackageError{allocbench}{The results have no #1 for #2}{}\fi}
\providecommand\allocvalue[3]{\allocfigure{value}{#1/#2/#3}}
\providecommand\allocinterval[3]{\allocfigure{interval}{#1/#2/#3}}
\providecommand\allocdefine[3]{\expandafter\def\csname allocbench:#1:#2\endcsname{#3}}"""


def _definitions(table: Table) -> Iterator[tuple[str, str, str]]:
    for row in table.rows + table.footer:
        name = slug(table.row_name(row))
        for heading, cell in list(zip(table.columns, row, strict=True))[table.key_columns :]:
            place = f"{table.key}/{name}/{slug(heading)}"
            parts = [("value", place, cell.text), ("interval", place, cell.detail)]
            # A cell with two shares, as in "64% / 73%", also gives each by its number.
            if len(shares := cell.text.split(" / ")) > 1:
                parts += [("value", f"{place}-{n}", s.strip()) for n, s in enumerate(shares, 1)]
            yield from (part for part in parts if part[2])


def render(reports: Sequence[Report], to_stdout: bool) -> str:
    texts: dict[tuple[str, str], set[str]] = {}
    for table in (table for report in told_apart(reports) for table in report.tables):
        for kind, place, text in _definitions(table):
            texts.setdefault((kind, place), set()).add(text)
    lines = [
        f"\\allocdefine{{{kind}}}{{{place}}}{{{tex.escape(min(found))}}}"
        # Left undefined, it stops the paper's build instead of printing the wrong one of two.
        if len(found) == 1
        else f"% {place} names several cells; tell them apart with --name"
        for (kind, place), found in texts.items()
    ]
    return "\n".join([_HEAD, *lines]) + "\n"
