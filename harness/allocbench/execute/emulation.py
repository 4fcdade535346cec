"""How a plan's programs are started when they are built for another architecture."""

import os
import re
import subprocess

from allocbench.base.errors import UserError
from allocbench.build import toolchain
from allocbench.execute.native import build_idler
from allocbench.model.provenance import Emulator

_POINTER_BYTES = 8


def variables(page_size: int | None) -> dict[str, str]:
    """Return the variables that set the page size. Unlike flags, they reach nested emulators."""
    if not page_size:
        return {}
    # The guest's loader starts its private heap in the rest of its own last page. When that page is
    # larger than the host's, qemu refuses system calls on that memory, and preloading fails. The
    # table for this search path, which names / many times, is too big to fit there, and so moves
    # that heap to pages of its own.
    folders = [os.environ.get("LD_LIBRARY_PATH", ""), *["/"] * (page_size // _POINTER_BYTES)]
    return {"QEMU_PAGESIZE": str(page_size), "LD_LIBRARY_PATH": ":".join(filter(None, folders))}


def describe(arch: str, page_size: int | None, env: dict[str, str]) -> Emulator | None:
    """Return the emulator and the page size that its guests really see, or None if native."""
    emulator = toolchain.emulator(arch)
    if not emulator:
        if page_size not in (None, os.sysconf("SC_PAGE_SIZE")):
            raise UserError(
                f"--page-size needs an emulated --arch: on {arch} itself the kernel sets it"
            )
        return None
    command = [*emulator, "-E", "LD_SHOW_AUXV=1", str(build_idler(arch))]
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    version = toolchain.version((emulator[0],))
    shown = re.search(r"AT_PAGESZ:\s*(\d+)", done.stdout)
    if done.returncode or not shown:
        said = done.stderr.strip().rpartition("\n")[2]
        raise UserError(f"{version} cannot run {arch} programs here: {said}")
    if page_size not in (None, int(shown[1])):
        raise UserError(f"{version} ignores the page size; --page-size needs qemu-user 7 or 8")
    return Emulator(version=version, page_size=int(shown[1]))
