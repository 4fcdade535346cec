"""Times a workload that nothing watches. Of several commands, the times add up."""

from dataclasses import replace

from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Result
from allocbench.measure.cost.instruments import Instrument


class Clock(Instrument):
    patience = 1

    def read(self, results: list[Result], figures: dict[str, float]) -> None:
        usages = [result.usage for result in results]
        metrics = {
            "time": sum(usage.seconds for usage in usages),
            "cpu": sum(usage.user_seconds + usage.system_seconds for usage in usages),
            "max_rss": max(usage.max_rss_mib for usage in usages),
        }
        self.sample.metrics = metrics | figures


class TurnClock(Clock):
    """Times only a workload's own turns. A server and its load take their turns together."""

    def around(self, command: Command) -> Command:
        return replace(command, in_turns=True)

    def around_load(self, command: Command, server: list[int]) -> Command:
        return self.around(command)
