"""mimalloc-bench's security programs, which are an independent check on our own probes.

Each prints NOT_CAUGHT if its misuse went unnoticed, or if the property that it tests is lacking.
"""

import os
import re
from dataclasses import replace
from pathlib import Path

from allocbench.base import elf, paths
from allocbench.base.errors import UserError
from allocbench.measure.trials.running import Trial

OWN_SECONDS = 1.0
_TOKEN = "NOT_CAUGHT"
# In these the misuse is a call, so a fault outside the allocator is not the misuse being trapped.
_NO_BAD_ACCESS = re.compile(r"double_free|invalid_|delete_type|impossibly|(malloc|realloc)_reuse")


def find(tree: Path, arch: str) -> list[Path]:
    folder = paths.expand(tree).resolve() / "out" / "bench" / "security"
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    headers = {path: elf.inspect(path) for path in files if path.is_file()}
    found = {path: h for path, h in headers.items() if h and os.access(path, os.X_OK)}
    if not found:
        raise UserError(
            f"{folder} holds no programs; --suite-dir takes the root of a built mimalloc-bench tree"
        )
    if any(header.arch != arch for header in found.values()):
        raise UserError(f"the programs in {folder} are not built for {arch}")
    return list(found)


def passes_own_rule(trial: Trial) -> bool:
    """Anything but the token or a timeout is a pass, a crash of any kind included."""
    return _TOKEN not in trial.stdout and trial.capped != "time"


def interpret(name: str, trial: Trial) -> Trial:
    """These programs keep no journal, so fill it in from their output and their name."""
    return replace(
        trial,
        reached=True,
        missed=_TOKEN in trial.stdout,
        finished=not trial.in_call,
        accessing=not _NO_BAD_ACCESS.match(name),
    )
