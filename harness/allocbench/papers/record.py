"""reproduce.json: what a reproduction was asked for, what it ran, and what it left out."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from allocbench.base.errors import UserError
from allocbench.papers.choosing import Machine

NAME, _FORMAT = "reproduce.json", 1


@dataclass(frozen=True)
class Entry:
    words: list[str]
    size: str
    notes: list[str]
    swaps: list[str] = field(default_factory=list)


@dataclass
class Record:
    papers: list[str]
    machine: Machine = field(default_factory=Machine)
    only: list[str] = field(default_factory=list)
    skip: list[str] = field(default_factory=list)
    started: dict[str, Entry] = field(default_factory=dict)  # by folder
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by folder

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        staged = folder / f".{NAME}"
        staged.write_text(json.dumps({"format": _FORMAT, **asdict(self)}, indent=1) + "\n")
        staged.rename(folder / NAME)


def read(folder: Path) -> Record:
    path = folder / NAME
    if not path.is_file():
        problem = f"has no {NAME}" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {problem}; give a folder that `allocbench reproduce` wrote")
    try:
        data: dict[str, Any] = json.loads(path.read_bytes())
        if data.pop("format") > _FORMAT:
            raise UserError(f"{path} is from a newer allocbench; upgrade allocbench")
        data["machine"] = Machine(**data["machine"])
        data["started"] = {name: Entry(**entry) for name, entry in data["started"].items()}
        return Record(**data)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path}: damaged: {error}") from None
