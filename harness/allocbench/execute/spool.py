"""A folder on a shared file system, through which a batch job gets its work and returns results.

Every file appears by one rename, so a reader never sees part of one.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from allocbench.base.files import write_atomically
from allocbench.model.plan import AnyPlan
from allocbench.model.provenance import Provenance
from allocbench.model.samples import Sample
from allocbench.store import records


@dataclass(frozen=True)
class Order:
    plan: AnyPlan
    tasks: list[list[str]]  # the ids of each task's jobs
    expected: Provenance | None  # what a node must match; with None, the node reports its own
    history: list[Sample] = field(default_factory=list)


@dataclass(frozen=True)
class Spool:
    folder: Path

    def _write(self, name: str, data: object) -> None:
        write_atomically(self.folder / name, records.dumps(data))

    def write_order(self, order: Order) -> None:
        self._write("order.json", order)

    def read_order(self) -> Order:
        stored = json.loads((self.folder / "order.json").read_bytes())
        expected = stored["expected"] and records.decode_provenance(stored["expected"])
        plan = records.decode_plan(stored["plan"])
        history = [records.decode_sample(sample, plan) for sample in stored.get("history", [])]
        return Order(plan, stored["tasks"], expected, history)

    def write_provenance(self, provenance: Provenance) -> None:
        self._write("provenance.json", provenance)

    def read_provenance(self) -> Provenance | None:
        found = next(self.folder.glob("provenance.*"), None)  # listing bypasses NFS's stale cache
        return records.decode_provenance(json.loads(found.read_bytes())) if found else None

    def publish(self, block: str, samples: list[Sample]) -> None:
        self._write(f"block-{hashlib.sha256(os.fsencode(block)).hexdigest()[:24]}.json", samples)

    def collect(self, plan: AnyPlan) -> Iterator[Sample]:
        """Yield the published samples, and remove each block's file after its last sample.

        A reader that dies therefore loses no sample, though the next reader may see some again.
        """
        for path in sorted(self.folder.glob("block-*.json")):
            for document in json.loads(path.read_bytes()):
                yield records.decode_sample(document, plan)
            path.unlink()
