"""Lets a workload run as `nobody` when allocbench itself is root."""

import os
import pwd
import shutil
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path

from allocbench.base import paths

_OVERFLOW_ID = 65534


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int

    def give(self, path: Path) -> None:
        """Make a file or folder in our scratch space the account's own, and open the way to it."""
        if not path.exists():
            path.touch(0o600)
        os.chown(path, self.uid, self.gid)
        top = paths.temporary()
        for folder in path.parents:
            if top in folder.parents and folder.stat().st_uid != self.uid:
                os.chown(folder, -1, self.gid)
                folder.chmod(stat.S_IMODE(folder.stat().st_mode) | stat.S_IXGRP)
        top.chmod(0o711)

    def usable(self, file: Path, folder: Path) -> Path:
        """Return the file itself if anyone may read it, or else a copy within `folder`."""
        ways = {*file.parents, *file.resolve().parents}
        reachable = all(way.stat().st_mode & stat.S_IXOTH for way in ways)
        if file.stat().st_mode & stat.S_IROTH and reachable:
            return file
        copy = Path(tempfile.mkdtemp(dir=folder), file.name)
        shutil.copyfile(file, copy)
        copy.chmod(0o500)
        self.give(copy)
        return copy


def unprivileged() -> Account | None:
    """Return the account `nobody`, or None if this process has no privileges to give up."""
    if os.geteuid() != 0:
        return None
    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        return Account(_OVERFLOW_ID, _OVERFLOW_ID)
    return Account(nobody.pw_uid, nobody.pw_gid)
