"""Puts libraries into LD_PRELOAD, wherever they are kept."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from allocbench.base import paths
from allocbench.model.allocators import Allocator


def loadable(library: Path) -> str:
    """Return a path to the library that LD_PRELOAD can hold, making a link if it must."""
    if not paths.UNSAFE_IN_PRELOAD.search(str(library)):
        return str(library)
    # Linking the folder keeps $ORIGIN right for a library with dependencies beside it.
    target = library if paths.UNSAFE_IN_PRELOAD.search(library.name) else library.parent
    link = paths.temporary() / f"link-{hashlib.sha256(os.fsencode(target)).hexdigest()[:16]}"
    with suppress(FileExistsError):
        link.symlink_to(target)
    return str(link / library.relative_to(target))


def entry(allocator: Allocator, library: Path) -> str:
    """Return an allocator's entry in LD_PRELOAD.

    glibc is preloaded too, or a program that is linked to jemalloc would keep that. It goes by its
    soname, so that each program finds the libc that its own loader belongs to.
    """
    return "libc.so.6" if allocator.is_libc else loadable(library)
