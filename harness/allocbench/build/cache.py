"""A cache of built files, keyed by everything that went into them."""

import fcntl
import functools
import hashlib
import json
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from allocbench.base import paths
from allocbench.base.errors import UserError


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
    name: str, sources: Iterable[Path], recipe: object, make: Callable[[Path], Path]
) -> Path:
    """Return the file `name`, built from these sources by this JSON-serialisable recipe.

    `make` builds it inside the empty folder that it is given. The file appears in the cache by one
    rename, so a killed or concurrent build never leaves half of one.
    """
    contents = sorted((source.name, sha256(source)) for source in set(sources))
    key = hashlib.sha256(json.dumps([name, recipe, contents]).encode()).hexdigest()[:20]
    result = paths.cache() / "build" / key / name
    if result.exists():
        return result
    try:
        result.parent.mkdir(parents=True, exist_ok=True)
        lock = (result.parent / ".lock").open("w")
    except OSError as error:
        raise UserError(
            f"cannot write to the cache {paths.cache()}: {error.strerror}; "
            "set ALLOCBENCH_CACHE to a folder of yours"
        ) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not result.exists():
            # Build tools stumble over colons and the like, which the cache's path may hold.
            with paths.scratch() as work, tempfile.TemporaryDirectory(dir=result.parent) as near:
                staged = Path(near, name)
                staged.write_bytes(make(work).read_bytes())
                staged.chmod(0o755)
                staged.rename(result)
    return result
