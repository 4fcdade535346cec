"""Tar archives for the engine, in which everything is root's and readable by all."""

import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from allocbench.base import paths


def own_code() -> dict[str, Path]:
    """Return this allocbench's files by their places in a checkout, even if it is a wheel."""
    folders = {name: paths.DATA / name for name in ("allocators", "workloads", "cves")}
    found = {name: path for name, path in folders.items() if path.is_dir()}
    package = (path for path in paths.PACKAGE.iterdir() if path != paths.DATA)
    return found | {f"harness/allocbench/{path.name}": path for path in package}


def _published(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Give a file to root. Containers run as another user, so they can only read it."""
    if entry.isdev():
        return None
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mode = 0o755 if entry.isdir() or entry.mode & 0o111 else 0o644
    return entry


def _source(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if "__pycache__" in PurePosixPath(entry.name).parts else _published(entry)


@contextmanager
def packed(members: Mapping[str, Path], sources_only: bool = False) -> Iterator[IO[bytes]]:
    """Yield an archive that holds each path under its name. Links within a folder stay links."""
    keep: Callable[[tarfile.TarInfo], tarfile.TarInfo | None]
    keep = _source if sources_only else _published
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            # Left to make the parents itself, the engine would choose their modes.
            parents = {parent for name in members for parent in PurePosixPath(name).parents[:-1]}
            for parent in sorted(parents):
                folder = tarfile.TarInfo(str(parent))
                folder.type, folder.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(folder)
            for name, path in sorted(members.items()):
                archive.add(path.resolve(), name, filter=keep)
        file.seek(0)
        yield file
