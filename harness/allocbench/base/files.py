"""Writes a file so that a reader, a crash or a full disk never leaves only part of it."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It takes the place of `path` only if the writing succeeds."""
    if path.exists() and not path.is_file():  # a pipe or a terminal has nothing to lose
        yield path
        return
    path = path.resolve()  # a link stays a link
    staged = path.with_name(f".{secrets.token_hex(4)}{path.suffix}")
    try:
        yield staged
        with staged.open("rb") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, staged)
        staged.rename(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        staged.unlink(missing_ok=True)


def write_atomically(path: Path, text: str) -> None:
    with replacing(path) as staged:
        staged.write_text(text, encoding="utf-8", errors="backslashreplace")
