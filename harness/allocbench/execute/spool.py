"""A folder on a shared file system, through which a batch job gets its work and returns results.

Every file appears by one rename, so a reader never sees part of one.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from allocbench.plan import Plan, Sample


@dataclass(frozen=True)
class Order:
    plan: Plan
    tasks: list[list[str]]  # the ids of each task's jobs
    expected: dict[str, Any] | None  # the provenance that a node must match; None to report its own


@dataclass(frozen=True)
class Spool:
    folder: Path

    def _write(self, name: str, data: object) -> None:
        staged = self.folder / f".{name}"
        with staged.open("w") as file:
            print(json.dumps(data), file=file, flush=True)
            os.fsync(file.fileno())
        staged.rename(self.folder / name)

    def write_order(self, order: Order) -> None:
        self._write("order.json", vars(order) | {"plan": order.plan.to_json()})

    def read_order(self) -> Order:
        data = json.loads((self.folder / "order.json").read_bytes())
        return Order(Plan.from_json(data["plan"]), data["tasks"], data["expected"])

    def write_provenance(self, provenance: dict[str, Any]) -> None:
        self._write("provenance.json", provenance)

    def read_provenance(self) -> dict[str, Any] | None:
        found = next(self.folder.glob("provenance.*"), None)  # listing outwits NFS's cache
        return dict(json.loads(found.read_bytes())) if found else None

    def publish(self, block: str, samples: list[Sample]) -> None:
        self._write(f"block-{hashlib.sha256(os.fsencode(block)).hexdigest()[:24]}.json", samples)

    def collect(self) -> Iterator[Sample]:
        """A block's file goes only after its last sample has been taken, so a reader that dies
        loses none, and the next one meets some again."""
        for path in sorted(self.folder.glob("block-*.json")):
            yield from json.loads(path.read_bytes())
            path.unlink()
