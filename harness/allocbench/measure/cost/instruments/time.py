"""Times a workload that nothing watches. Of several commands, the times add up."""

import zlib
from dataclasses import replace

from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Result
from allocbench.measure.cost.instruments import Instrument

# Python and Perl seed their hash tables anew in each process, which alone moves a script's time by
# several percent. Turns cannot cancel that, but a seed that a block's workloads share does.
_HASH_SEEDS = ("PYTHONHASHSEED", "PERL_HASH_SEED")


class Clock(Instrument):
    patience = 1

    def read(self, results: list[Result], figures: dict[str, float]) -> None:
        usages = [result.usage for result in results]
        metrics = {
            "time": sum(usage.seconds for usage in usages),
            "cpu": sum(usage.user_seconds + usage.system_seconds for usage in usages),
            "max_rss": max(usage.max_rss_mib for usage in usages),
        }
        kernel = sum(usage.system_seconds for usage in usages)
        self.sample.kernel_share = round(kernel / metrics["cpu"], 4) if kernel else 0
        self.sample.metrics = metrics | figures


class TurnClock(Clock):
    """Times only a workload's own turns. A server and its load take their turns together."""

    def around(self, command: Command) -> Command:
        seed = str(zlib.crc32(f"{self.sample.case}/{self.sample.block}".encode()))
        seeds = {name: seed for name in _HASH_SEEDS if name not in self.bench.env}
        return replace(command, env={**seeds, **command.env}, in_turns=True)

    def around_load(self, command: Command, server: list[int]) -> Command:
        return self.around(command)
