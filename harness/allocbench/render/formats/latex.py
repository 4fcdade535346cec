"""Booktabs tables, in a file that compiles by itself and can also be `\\input` into a paper.

Each table is a float that needs only booktabs and graphicx, so it can be copied out alone. A
table too wide or too long for a page is cut into several: longtable refuses two-column papers.
"""

import math
from collections.abc import Iterator, Sequence

from allocbench.render import tex
from allocbench.render.report import Cell, Report, Table, told_apart

# In average letters and in lines, at \footnotesize.
_PAGE, _COLUMN, _GAP, _WIDEST_CELL, _WIDEST_HEADING, _LINES = 125, 58, 2, 40, 16, 50
_EM_PER_LETTER, _DETAIL_SCALE = 0.52, 0.8
_LONGEST_CELL, _LONGEST_PARAGRAPH = 400, 800  # a float cannot be broken across pages
_MOST_WAITING_FLOATS = 16
_HEAD = r"""% From allocbench report. Compile it as it is, or \input it after
% \usepackage{booktabs,graphicx}. Each table can also be copied out by itself.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \long\def\allocbenchalone#1{}\def\allocbenchinput#1{#1}
\else
  \long\def\allocbenchalone#1{#1}\def\allocbenchinput#1{}
\fi
\allocbenchalone{
  \documentclass{article}
  \usepackage[margin=0.75in]{geometry}
  \usepackage{booktabs,graphicx}
  % On their own, the tables stay in order among their notes.
  \renewenvironment{table}[1][]{\par\bigskip\noindent\minipage{\linewidth}%
    \expandafter\def\csname @captype\endcsname{table}}{\endminipage\par\bigskip}
  \renewenvironment{table*}[1][]{\table}{\endtable}
  \raggedright\raggedbottom
  \begin{document}
}"""
_TAIL = r"\allocbenchalone{\end{document}}"


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _length(cell: Cell) -> int:
    text, detail = (tex.length(_cut(part, _LONGEST_CELL)) for part in (cell.text, cell.detail))
    return text + (math.ceil(_DETAIL_SCALE * (detail + 3)) if detail else 0)


def _cell(cell: Cell, width: int, left: bool, bold: bool = False, heading: bool = False) -> str:
    wraps = _length(cell) > width
    text = tex.escape(_cut(cell.text, _LONGEST_CELL), wraps)
    if text and (bold or cell.tone == "failed"):
        text = f"\\text{'bf' if bold else 'it'}{{{text}}}"
    if cell.detail:
        text += f" {{\\scriptsize({tex.escape(_cut(cell.detail, _LONGEST_CELL), wraps)})}}"
    if not wraps:
        return text
    box = f"\\parbox[{'b' if heading else 't'}]{{{width * _EM_PER_LETTER:.1f}em}}"
    return f"{box}{{\\ragged{'right' if left else 'left'}\\strut {text}\\strut}}"


def _widths(table: Table) -> list[int]:
    rows = table.rows + table.footer
    widths = []
    for index, name in enumerate(table.columns):
        heading = tex.length(_cut(name, _LONGEST_CELL))
        least = min(heading, max(_WIDEST_HEADING, heading // 6))
        unbroken = map(tex.length, tex.pieces(name))
        cells = (_length(row[index]) for row in rows)
        widths.append(min(max(least, 1, *unbroken, *cells), _WIDEST_CELL))
    return widths


def _groups(table: Table, widths: list[int]) -> list[list[int]]:
    """Share the columns out evenly among parts that fit. Every part repeats the key columns."""
    keys, rest = list(range(table.key_columns)), list(range(table.key_columns, len(widths)))
    for parts in range(1, len(rest) + 1):
        each = math.ceil(len(rest) / parts)
        groups = [keys + rest[start : start + each] for start in range(0, len(rest), each)]
        if each == 1 or all(sum(widths[n] + _GAP for n in group) <= _PAGE for group in groups):
            return groups
    return [keys]


def _pages(table: Table, widths: list[int], group: list[int], room: int) -> Iterator[range]:
    """Yield the rows of each part that fits a page. The footer's rows are numbered last."""
    rows, start, used = table.rows + table.footer, 0, 0
    for number, row in enumerate(rows):
        # Wrapped text loses some of each line.
        lines = max(
            1 if _length(row[n]) <= widths[n] else math.ceil(1.25 * _length(row[n]) / widths[n])
            for n in group
        )
        if used and used + lines > room:
            yield range(start, number)
            start, used = number, 0
        used += lines
    yield range(start, len(rows))


def _tabular(table: Table, widths: list[int], group: list[int], numbers: range) -> Iterator[str]:
    def row(cells: Sequence[Cell], bold: bool = False, heading: bool = False) -> str:
        texts = (_cell(cells[n], widths[n], n < table.text_columns, bold, heading) for n in group)
        return " & ".join(texts) + r" \\"

    sides = "".join("l" if n < table.text_columns else "r" for n in group)
    yield f"\\begin{{tabular}}{{@{{}}{sides}@{{}}}}\n\\toprule"
    yield row([Cell(name) for name in table.columns], heading=True)
    rows = table.rows + table.footer
    for number in numbers:
        if number in (numbers[0], len(table.rows)):
            yield r"\midrule"
        yield row(rows[number], bold=number >= len(table.rows))
    yield "\\bottomrule\n\\end{tabular}"


def _floats(table: Table) -> Iterator[str]:
    widths = _widths(table)
    remarks = [_cut(text, _LONGEST_PARAGRAPH) for text in (*table.caption, table.command) if text]
    taken = sum(math.ceil(tex.length(text) / _PAGE) for text in remarks)
    room = max(_LINES - taken, _LINES // 3)
    parts = [(g, rows) for g in _groups(table, widths) for rows in _pages(table, widths, g, room)]
    for number, (group, rows) in enumerate(parts, 1):
        narrow = sum(widths[n] + _GAP for n in group) <= _COLUMN and not remarks
        kind = "table" if narrow else "table*"
        title = _cut(table.title, _LONGEST_CELL)
        title += f" (part {number} of {len(parts)})" if len(parts) > 1 else ""
        lines = [
            f"\\begin{{{kind}}}[tp]",
            f"\\caption{{{tex.escape(title, breakable=True)}}}",
            f"\\label{{tab:{table.key}{f'-part-{number}' * (number > 1)}}}",
            r"\smallskip\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            tex.SHRUNK + "{%",
            "\n".join(_tabular(table, widths, group, rows)) + "}",
        ]
        if remarks and number == len(parts):
            lines.append(r"\par\smallskip\raggedright")
            lines += [tex.escape(text, breakable=True) + r"\par" for text in remarks]
        yield "\n".join([*lines, f"\\end{{{kind}}}"])


def render(reports: Sequence[Report], to_stdout: bool) -> str:
    blocks, count = [_HEAD], 0
    for report in told_apart(reports):
        title, place = (tex.escape(t, breakable=True) for t in (report.title, report.subtitle))
        blocks.append(f"\\allocbenchalone{{\\section*{{{title}}}\n{place}\\par}}")
        for text in (text for table in report.tables for text in _floats(table)):
            count += 1
            blocks.append(text)
            if count % _MOST_WAITING_FLOATS == 0:  # LaTeX stops once too many are waiting
                blocks.append(r"\allocbenchinput{\clearpage}")
        if report.notes:
            items = (
                f"\\item[$\\bullet$] {tex.escape(note, breakable=True)}" for note in report.notes
            )
            listing = "\n".join([r"\begin{itemize}\small", *items, r"\end{itemize}"])
            blocks.append(f"\\allocbenchalone{{{listing}}}")
    return "\n\n".join([*blocks, _TAIL]) + "\n"
