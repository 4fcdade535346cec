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


def expand(path: str | Path) -> Path:
    """Expand a leading ~ as a shell does, which leaves it alone if there is no such home."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache() -> Path:
    if chosen := os.environ.get("ALLOCBENCH_CACHE"):
        return expand(chosen).absolute()
    try:
        base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    except RuntimeError:  # there is no HOME and no passwd entry, as for a bare uid in a container
        return temporary() / "cache"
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


def signature(path: Path) -> tuple[int, ...]:
    """Return something that changes whenever the file does. It is empty if there is no file."""
    try:
        info = path.stat()
    except OSError:
        return ()
    return info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def is_full(folder: Path) -> bool:
    """Whether the disk that holds a folder has less than a MiB left, or no room for a new file."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    if disk.f_flag & os.ST_RDONLY or not disk.f_blocks:
        return False
    blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
    return blocks * disk.f_frsize < 1 << 20 or (disk.f_files > 0 and disk.f_ffree == 0)


def remove_tree(folder: Path) -> None:
    """Remove all that can be removed, including folders that a workload made read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    pending = [folder]
    while pending:
        path = pending.pop()
        with suppress(OSError):
            if stat.S_ISDIR(path.lstat().st_mode):
                path.chmod(0o700)
                pending += path.iterdir()
    shutil.rmtree(folder, ignore_errors=True)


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
                remove_tree(old)
        folder = Path(tempfile.mkdtemp(prefix="scratch-", dir=root))
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        fcntl.flock(handle, fcntl.LOCK_EX)
    try:
        yield folder
    finally:
        remove_tree(folder)
        os.close(handle)
