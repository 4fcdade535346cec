"""reproduce.json: what a reproduction was asked for, what it ran, and what it left out."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from allocbench.base.errors import UserError
from allocbench.base.files import write_atomically
from allocbench.papers.choosing import Machine
from allocbench.papers.studyfile import Source
from allocbench.store import documents
from allocbench.store.reading import Version

NAME, _FORMAT = "reproduce.json", 1


@dataclass(frozen=True)
class Entry:
    words: list[str]
    size: str
    notes: list[str]
    swaps: list[str] = field(default_factory=list)
    asked: list[str] = field(default_factory=list)  # a study's words, without a share of the budget


@dataclass
class Record:
    papers: list[str]
    machine: Machine = field(default_factory=Machine)
    only: list[str] = field(default_factory=list)
    skip: list[str] = field(default_factory=list)
    started: dict[str, Entry] = field(default_factory=dict)  # by folder
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by folder
    smallest: bool = False
    study: Source | None = None  # if there is one, it replaces the papers' experiments
    home: str = ""  # where a paper's commands were given, for `pack`
    placement: list[str] = field(default_factory=list)  # flags such as --executor, for each command

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(
            folder / NAME, json.dumps({"format": _FORMAT, **asdict(self)}, indent=1) + "\n"
        )


def read(folder: Path) -> Record:
    path = folder / NAME
    if not path.is_file():
        problem = f"has no {NAME}" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {problem}; give a folder that `allocbench reproduce` wrote")
    try:
        document = documents.parse(path.read_bytes())
        if documents.typed(document, Version).format > _FORMAT:
            raise UserError(f"{path} is from a newer allocbench; upgrade allocbench")
        return documents.typed(document, Record)
    except documents.Damage as damage:
        raise UserError(f"{path}: damaged: {damage}") from None
