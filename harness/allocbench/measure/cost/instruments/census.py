"""Counts a workload's calls to the allocator, through native/census.c over glibc's malloc."""

import array
from dataclasses import dataclass, replace
from functools import cached_property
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


@dataclass(frozen=True)
class Totals:
    calls: list[int]  # in the order of CALLS
    bytes: int
    buckets: list[int]  # the allocations of up to each power of two


class Census(Instrument):
    def library(self) -> Path:
        return self.bench.programs[LIBRARY]

    @cached_property
    def _file(self) -> Path:
        file = self.bench.drop_box(self.folder)
        file.write_bytes(bytes(_SHARDS * _WORDS * 8))
        return file

    def around(self, command: Command) -> Command:
        private_env = {"ALLOCBENCH_CENSUS": str(self._file)}
        return replace(command, shim=self.library(), private_env=private_env)

    def totals(self) -> Totals:
        words = array.array("Q", self._file.read_bytes())
        sums = [sum(words[index::_WORDS]) for index in range(_WORDS)]
        return Totals(sums[: len(CALLS)], sums[_BYTES_AT], sums[_BUCKETS_AT:])

    def read(self, results: list[Result], figures: dict[str, float]) -> None:
        totals, sample = self.totals(), self.sample
        sample.metrics = {f"calls.{name}": n for name, n in zip(CALLS, totals.calls, strict=True)}
        sample.metrics |= {"allocations": sum(totals.buckets), "bytes": totals.bytes}
        sample.sizes = [(1 << power, n) for power, n in enumerate(totals.buckets) if n]
        sample.seconds = sum(result.usage.seconds for result in results)
