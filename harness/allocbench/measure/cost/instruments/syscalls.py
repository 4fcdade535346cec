"""Counts the system calls that manage memory, over the whole life of the whole tree."""

from dataclasses import replace

from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Result
from allocbench.measure.cost.instruments import Instrument
from allocbench.model.cost import Metric

_CALLS = ("mmap", "munmap", "mremap", "mprotect", "madvise", "brk")
METRICS = {f"syscalls.{name}": Metric("", "", group="Memory system calls") for name in _CALLS}


class SyscallCounter(Instrument):
    patience = 20  # a stop costs many times the call itself

    def around(self, command: Command) -> Command:
        return replace(command, count_calls=True)

    def read(self, results: list[Result], figures: dict[str, float]) -> None:
        totals = {name: sum(result.usage.calls[name] for result in results) for name in _CALLS}
        self.sample.metrics = {f"syscalls.{name}": count for name, count in totals.items()}
