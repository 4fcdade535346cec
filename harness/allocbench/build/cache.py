"""A cache of built files, keyed by everything that went into them."""

import fcntl
import functools
import hashlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from allocbench.base import paths
from allocbench.base.errors import UserError
from allocbench.base.files import write_atomically

# Compilers and linkers read these, so they are part of every recipe.
_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")


@dataclass(frozen=True)
class Built:
    file: Path
    # Every file that the compiler and the linker say they read, besides the declared sources.
    dependencies: Iterable[Path] = ()


class _Entry(Struct):
    """The latest build of one recipe."""

    result: str  # its SHA-256, which also names its folder
    dependencies: list[tuple[bytes, str]]  # each path, and the SHA-256 that the file had


def sha256(path: Path) -> str:
    try:
        info = path.stat()
        return _sha256(path.absolute(), info.st_ino, info.st_size, info.st_ctime_ns)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


@functools.lru_cache(maxsize=1 << 14)
def _sha256(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cached(
    name: str, sources: Iterable[Path], recipe: object, make: Callable[[Path], Built]
) -> Path:
    """Return the file `name`, built from these sources by this JSON-serialisable recipe.

    `make` builds it inside the empty folder that it is given. It is called again whenever one of
    the dependencies that it reported has changed, or the cached file is no longer what it built.
    Each distinct build has a path of its own, so a run that uses an older one is not disturbed.
    """
    contents = sorted((str(source.absolute()), sha256(source)) for source in set(sources))
    key = json.dumps([name, recipe, contents, [os.environ.get(each) for each in _VARIABLES]])
    folder = paths.cache() / "build" / hashlib.sha256(key.encode()).hexdigest()[:20]
    if result := _current(folder, name):
        return result
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    except OSError as error:
        raise UserError(
            f"cannot write to the cache {paths.cache()}: {error.strerror}; "
            "set ALLOCBENCH_CACHE to a folder of yours"
        ) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _current(folder, name) or _build(folder, name, make)


def _place(folder: Path, entry: _Entry, name: str) -> Path:
    return folder / entry.result[:12] / name


def _current(folder: Path, name: str) -> Path | None:
    """Return the cached file if it is intact and up to date."""
    with suppress(OSError, ValueError, UserError):
        entry = msgspec.json.decode((folder / "entry.json").read_bytes(), type=_Entry)
        result = _place(folder, entry, name)
        hashes = [(os.fsencode(result), entry.result), *entry.dependencies]
        if os.access(result, os.X_OK) and all(sha256(Path(os.fsdecode(p))) == h for p, h in hashes):
            return result
    return None


def _build(folder: Path, name: str, make: Callable[[Path], Built]) -> Path:
    # Build tools stumble over colons and the like, which the cache's path may hold.
    with paths.scratch() as work, tempfile.TemporaryDirectory(dir=folder) as near:
        started = time.time_ns()
        built = make(work)
        outside = {p for p in built.dependencies if not p.is_relative_to(work) and p.is_file()}
        # A file that was edited during the build gets no hash, so that the next use builds again.
        entry = _Entry(
            sha256(built.file),
            [
                (os.fsencode(path), "" if path.stat().st_ctime_ns > started else sha256(path))
                for path in sorted(outside)
            ],
        )
        staged, result = Path(near, name), _place(folder, entry, name)
        staged.write_bytes(built.file.read_bytes())
        staged.chmod(0o755)
        result.parent.mkdir(exist_ok=True)
        staged.rename(result)
    write_atomically(folder / "entry.json", msgspec.json.encode(entry).decode())
    return result
