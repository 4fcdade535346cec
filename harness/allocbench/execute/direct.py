"""Replaces this process with a command under an allocator, measuring nothing."""

import os
import shutil
import signal
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from allocbench.allocators.specs import without_tuning
from allocbench.base import elf, host, paths
from allocbench.base.errors import UserError
from allocbench.build.libraries import library_of
from allocbench.execute import preload
from allocbench.execute.launcher import Command
from allocbench.execute.native import build_idler
from allocbench.execute.workbench import Workbench
from allocbench.model.allocators import Allocator


def _check_program(program: Path) -> None:
    header, info = elf.inspect(program), program.stat()
    if header and not header.has_loader and not program.name.startswith("ld-"):
        raise UserError(f"{program} is statically linked, so no allocator can be preloaded into it")
    if info.st_mode & stat.S_ISUID and info.st_uid != os.getuid():
        raise UserError(f"{program} is set-user-ID, so the loader would ignore the allocator")


def _check_library(allocator: Allocator) -> None:
    """Try a library out, because the loader only warns and uses glibc if it cannot load one."""
    idle = Command([str(build_idler(host.arch()))], timeout=30)
    with paths.scratch() as scratch:
        result = Workbench(scratch, host.arch(), [allocator]).run(idle, allocator.label, scratch)
        if result.usage.exit_status == 0 and (failure := result.proof.failure):
            raise UserError(f"{allocator.library} cannot serve as an allocator ({failure.detail})")


def become(allocator: Allocator, argv: Sequence[str]) -> NoReturn:
    program = shutil.which(argv[0])
    if not program:
        raise UserError(f"cannot run '{argv[0]}': not found, or not executable")
    _check_program(Path(program))
    library = library_of(allocator, host.arch())
    if allocator.library:
        _check_library(allocator)
    env = without_tuning(os.environ, [allocator]) | allocator.env
    if counters := os.environ.get("ALLOCBENCH_COUNTERS"):
        env["ALLOCBENCH_COUNTERS"] = counters
    env["ALLOCBENCH_ADDR2LINE"] = os.environ.get(
        "ALLOCBENCH_ADDR2LINE", shutil.which("addr2line") or ""
    )
    env["LD_PRELOAD"] = preload.entry(allocator, library)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would keep that
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, list(argv), env)
