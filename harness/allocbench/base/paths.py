"""Where the shipped sources, the build cache and temporary files live."""

import fcntl
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from allocbench.base.errors import UserError

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries allocators/ and workloads/ under data/; a checkout has them at its top.
DATA = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parents[1]

_SHIPPED = "allocbench:"
# The loader splits LD_PRELOAD at spaces and colons, and expands dollar signs in it.
UNSAFE_IN_PRELOAD = re.compile(r"[\s:$]")


def portable(path: Path) -> str:
    """Name a file so that another installation of allocbench finds its own copy if we ship it."""
    path = path.absolute()
    if any(path.is_relative_to(DATA / top) for top in ("allocators", "workloads", "cves")):
        return f"{_SHIPPED}{path.relative_to(DATA)}"
    return str(path)


def locate(name: str) -> Path:
    """Return the file that a name from `portable` stands for in this installation."""
    return DATA / name.removeprefix(_SHIPPED) if name.startswith(_SHIPPED) else Path(name)


def cache() -> Path:
    if chosen := os.environ.get("ALLOCBENCH_CACHE"):
        return Path(chosen).expanduser().absolute()
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base).absolute() / "allocbench"


def temporary() -> Path:
    """Return this user's own temporary folder, whose path is always fit for LD_PRELOAD."""
    base = tempfile.gettempdir()
    folder = Path("/tmp" if UNSAFE_IN_PRELOAD.search(base) else base, f"allocbench-{os.getuid()}")
    folder.mkdir(mode=0o711, exist_ok=True)
    info = folder.lstat()
    # Libraries are loaded through links in here, so nobody else may be able to plant one.
    if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.getuid() or info.st_mode & 0o022:
        raise UserError(f"{folder} is not yours alone; remove it, or set TMPDIR to another folder")
    return folder


@contextmanager
def _locked(folder: Path, wait: bool) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(handle)


@contextmanager
def scratch() -> Iterator[Path]:
    """Yield a folder that lasts for one run, after removing any that killed runs left behind."""
    root = temporary()
    with _locked(root, wait=True):
        for old in root.glob("scratch-*"):
            with suppress(OSError), _locked(old, wait=False):
                shutil.rmtree(old)
        folder = Path(tempfile.mkdtemp(prefix="scratch-", dir=root))
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        fcntl.flock(handle, fcntl.LOCK_EX)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(handle)
