"""Counts a workload's calls to the allocator, through native/census.c over glibc's malloc."""

import array
from dataclasses import replace
from pathlib import Path

from allocbench.execute import native
from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Result
from allocbench.measure.cost.instruments import Instrument
from allocbench.model.cost import CALLS
from allocbench.model.plan import Program

LIBRARY = "libcensus.so"
# The layout of `struct shard`, and their number, in native/census.c.
_SHARDS, _WORDS, _BYTES_AT, _BUCKETS_AT = 64, 72, 5, 7


def program() -> Program:
    return native.program("census.c", flags=("-shared", "-fPIC"))


class Census(Instrument):
    @property
    def _file(self) -> Path:
        return self.folder / "census"

    def around(self, command: Command) -> Command:
        if not self._file.exists():
            self._file.write_bytes(bytes(_SHARDS * _WORDS * 8))
        if command.account:
            command.account.give(self._file)
        overrides = {"ALLOCBENCH_CENSUS": str(self._file)}
        return replace(command, shim=self.bench.programs[LIBRARY], overrides=overrides)

    def read(self, results: list[Result], figures: dict[str, float]) -> None:
        words = array.array("Q", self._file.read_bytes())
        totals = [sum(words[index::_WORDS]) for index in range(_WORDS)]
        metrics: dict[str, float] = {
            f"calls.{name}": count for name, count in zip(CALLS, totals, strict=False)
        }
        buckets = totals[_BUCKETS_AT:]
        self.sample.metrics = metrics | {"allocations": sum(buckets), "bytes": totals[_BYTES_AT]}
        self.sample.sizes = [(1 << power, count) for power, count in enumerate(buckets) if count]
        self.sample.seconds = sum(result.usage.seconds for result in results)
