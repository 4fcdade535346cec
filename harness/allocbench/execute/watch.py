"""Notices a file that changes during a run, so that samples of two versions are never pooled."""

from pathlib import Path

from allocbench.base.errors import UserError
from allocbench.build import cache


class Watch:
    """A check is cheap, because a file is hashed again only if its size or time has changed."""

    def __init__(self) -> None:
        self._hashes: dict[Path, str] = {}

    def add(self, path: Path) -> str:
        """Watch a file from now on, and return the hash that it must keep."""
        return self._hashes.setdefault(path, cache.sha256(path))

    def check(self) -> None:
        for path, expected in self._hashes.items():
            if not path.exists() or cache.sha256(path) != expected:
                raise UserError(
                    f"{path} changed during the run, so later samples would not be comparable. "
                    "The earlier ones are kept: restore it and use --resume, or start a new run"
                )
