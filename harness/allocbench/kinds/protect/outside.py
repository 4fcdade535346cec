"""mimalloc-bench's security programs, as a check from outside on our own probes.

Each prints NOT_CAUGHT if its misuse went unnoticed, or if the property that it tests is lacking.
"""

import math
import os
import re
from dataclasses import replace
from pathlib import Path

from allocbench.base import elf
from allocbench.base.errors import UserError
from allocbench.execute.trials import Trial
from allocbench.plan import Sample
from allocbench.render.report import Cell, Table

OWN_SECONDS = 1.0
_TOKEN = "NOT_CAUGHT"
# In these the misuse is a call, so a fault outside the allocator is not the misuse being trapped.
_NO_BAD_ACCESS = re.compile(r"double_free|invalid_|delete_type|impossibly|(malloc|realloc)_reuse")


def programs(tree: Path, arch: str) -> list[Path]:
    folder = tree.expanduser().resolve() / "out" / "bench" / "security"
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
    """Fills in the journal from what such a program does tell."""
    return replace(
        trial,
        reached=True,
        missed=_TOKEN in trial.stdout,
        finished=not trial.in_call,
        accessing=not _NO_BAD_ACCESS.match(name),
    )


def table(samples: list[Sample], labels: list[str]) -> Table:
    """Each program counts by the share of its trials, so a count need not be whole."""

    def count(own: list[Sample], *keys: str) -> Cell:
        shares = [
            sum(s["metrics"].get(key, 0) for key in keys) / s["metrics"]["trials"] for s in own
        ]
        return Cell(f"{math.fsum(shares):.1f}")

    rows = []
    for label in labels:
        own = [sample for sample in samples if sample["allocator"] == label]
        always = sum(s["metrics"].get("own_rule") == s["metrics"]["trials"] for s in own)
        rows.append(
            [
                *(Cell(label), Cell(str(len(own))), count(own, "own_rule"), Cell(str(always))),
                count(own, "detected", "faulted", "harmless"),
                *(count(own, outcome) for outcome in ("crashed", "invalid")),
            ]
        )
    columns = ["allocator", "programs", "its own rule", "in every trial", "our rule"]
    title = "mimalloc-bench's security programs passed"
    return Table(title, [*columns, "crashed", "invalid"], rows)
