"""Writes a file so that a reader, or a crash, never finds only part of it."""

import os
from pathlib import Path


def write_atomically(path: Path, text: str) -> None:
    staged = path.with_name(f".{path.name}")
    with staged.open("w") as file:
        print(text, file=file, flush=True)
        os.fsync(file.fileno())
    staged.rename(path)
