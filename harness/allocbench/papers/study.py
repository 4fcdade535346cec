"""One paper's exhibits from one set of results: to show in a notebook, or to write to files."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from allocbench import papers
from allocbench.base.errors import UserError, unknown
from allocbench.base.files import write_atomically
from allocbench.base.host import Host
from allocbench.papers import running
from allocbench.papers.evidence import Evidence
from allocbench.papers.model import Exhibit, Piece
from allocbench.render import formats
from allocbench.render.formats import md
from allocbench.render.report import Report, Table
from allocbench.reports import figures


@dataclass(frozen=True)
class Markdown:
    text: str

    def _repr_markdown_(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Sheet:
    """One of a paper's figures or tables, made from our results.

    In a notebook, `display(*sheet)` shows its parts in order.
    """

    name: str
    title: str
    parts: list[Piece]
    missing: str  # why some or all of it could not be made

    @property
    def figures(self) -> list[Figure]:
        return [part for part in self.parts if isinstance(part, Figure)]

    @property
    def tables(self) -> list[Table]:
        return [part for part in self.parts if isinstance(part, Table)]

    @property
    def remarks(self) -> list[str]:
        return [part for part in self.parts if isinstance(part, str)]

    def __iter__(self) -> Iterator[Figure | Markdown]:
        for part in self.parts:
            if isinstance(part, Figure):
                yield part
                if caption := getattr(part, "caption", ""):
                    yield Markdown(md.paragraph(caption))
            elif isinstance(part, Table):
                yield Markdown(
                    f"**{md.paragraph(part.title)}**\n\n" + "\n".join(md.table_lines(part))
                )
            else:
                yield Markdown(md.paragraph(part))


class Study:
    """`study["table 4"]` is one exhibit, and iterating gives them all."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.paper = name, papers.find(name)
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder; give one that `allocbench reproduce` wrote")
        self._evidence = Evidence(folder)

    def __repr__(self) -> str:
        return f"papers.load({self.name!r}, {str(self._evidence.folder)!r})"

    def __getitem__(self, name: str) -> Sheet:
        exhibits = {exhibit.name: exhibit for exhibit in self.paper.exhibits}
        if name.lower() not in exhibits:
            raise unknown("exhibit", name, exhibits)
        return self._make(exhibits[name.lower()])

    def __iter__(self) -> Iterator[Sheet]:
        return map(self._make, self.paper.exhibits)

    def _make(self, exhibit: Exhibit) -> Sheet:
        parts: list[Piece] = []
        missing = ""
        self._evidence.used.clear()
        try:
            for part in exhibit.make(self._evidence):
                parts.append(part)  # one by one, to keep what came before a gap in the data
        except figures.NoData as error:
            missing = str(error)
            parts.append(f"Not measured: {missing}.")
        parts += dict.fromkeys(data.describe() for data in self._evidence.used)
        return Sheet(exhibit.name, exhibit.title, parts, missing)

    def commands(self) -> list[str]:
        """Return the command lines that made these results, as far as `reproduce` recorded them."""
        started = self._evidence.record.started if self._evidence.record else {}
        found = (self._evidence.get(experiment) for experiment in self.paper.experiments)
        folders = dict.fromkeys(data.folder for data in found if data)
        return [
            running.command_line(started[f.name].words, f) for f in folders if f.name in started
        ]

    def _repr_markdown_(self) -> str:
        paper, record = self.paper, self._evidence.record
        found = [data for e in paper.experiments if (data := self._evidence.get(e))]
        facts = [f"The paper's machine: {paper.machine}."] * bool(paper.machine)
        facts += dict.fromkeys(f"Ours: {_machine(d.run.provenance.host)}." for d in found)
        facts += paper.differences
        for data in found:
            entry = record.started.get(data.folder.name) if record else None
            notes = list(entry.notes) if entry else []
            if swap := data.experiment.substitution(data.workload):
                notes.insert(0, swap)
            facts += [f"Experiment {data.folder.name}: {note}." for note in notes]
        absent = (e for e in paper.experiments if not self._evidence.get(e))
        facts += [f"Not measured: {self._evidence.why_not(e)}." for e in absent]
        facts += [f"Not reproduced: {part}." for part in paper.omitted]
        parts = [md.paragraph(paper.citation)]
        parts.append("\n".join(f"- {md.paragraph(fact)}" for fact in dict.fromkeys(facts)))
        if commands := self.commands():
            parts.append(f"`allocbench reproduce {self.name}` ran these commands:")
            parts.append(textwrap.indent("\n".join(commands), "    "))
        return "\n\n".join(parts)

    def save(self, folder: Path | str) -> list[Sheet]:
        """Write figures as PDF, SVG and PNG, tables as LaTeX, and everything in one README.md."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        sheets = list(self)
        page = [f"# {md.paragraph(self.paper.title)}", self._repr_markdown_()]
        for sheet in sheets:
            stem, drawn = sheet.name.replace(" ", "-"), 0
            heading = f"{sheet.name.capitalize()}: {sheet.title}"
            page.append(f"## {md.paragraph(heading)}")
            for part in sheet:
                if isinstance(part, Markdown):
                    page.append(part.text)
                    continue
                drawn += 1
                name = f"{stem}-{drawn}" if len(sheet.figures) > 1 else stem
                figures.save(part, folder / name)
                page.append(f"![{md.paragraph(heading)}]({name}.png)")
            if sheet.tables:
                label = f"{self.name} {stem}"
                tables = [
                    replace(table, caption=sheet.remarks, name=label) for table in sheet.tables
                ]
                text = formats.find("latex").render(
                    [Report(heading, pd.DataFrame(), tables)], False
                )
                write_atomically(folder / f"{stem}.tex", text)
        write_atomically(folder / "README.md", "\n\n".join(page) + "\n")
        return sheets


def _machine(host: Host) -> str:
    return f"{host.cpu} ({host.arch}), {host.cpus} CPUs, Linux {host.kernel}, {host.libc}"
