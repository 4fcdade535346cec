"""Runs a case for the first time, and learns whether it calls malloc much at all."""

from pathlib import Path

from allocbench.execute import native
from allocbench.execute.workbench import Result
from allocbench.measure.cost.instruments.census import Census


class WarmUp(Census):
    patience = 1  # a rough census does not slow the workload, so this run shows a timeout early

    def library(self) -> Path:
        return native.build_rough_census(self.bench.arch)

    def read(self, results: list[Result], figures: dict[str, float]) -> None:
        totals = self.totals()
        self.sample.allocations = sum(totals.buckets)
        self.sample.allocated_mib = totals.bytes >> 20
        self.sample.seconds = sum(result.usage.seconds for result in results)
        files = (path.lstat() for path in self.folder.rglob("*"))
        self.sample.scratch_mib = round(sum(file.st_blocks for file in files) / 2048, 1)
