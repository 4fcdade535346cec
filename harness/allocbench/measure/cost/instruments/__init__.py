"""An instrument takes the measurements of one pass, whichever driver runs the workload."""

from pathlib import Path

from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Result, Workbench
from allocbench.model.cost import CostSample


class Instrument:
    """An instance serves one sample, and writes its measurements into it."""

    footprint = False  # whether the launcher follows the tree's memory
    patience = 3  # being watched slows a workload down, and that must not be what times it out
    expected_cpu: float = 0  # the seconds that this work took when it was timed, if it has been

    def __init__(self, bench: Workbench, sample: CostSample, folder: Path) -> None:
        self.bench = bench
        self.sample = sample
        self.folder = folder

    def around(self, command: Command) -> Command:
        """Adapt a command that is measured from start to end."""
        return command

    def around_server(self, command: Command) -> Command:
        return self.around(command)

    def around_load(self, command: Command, server: list[int]) -> Command:
        """Adapt a server's load generator, to watch these processes for as long as it runs."""
        return command

    def notice(self, result: Result, is_load: bool) -> None:
        """Hear of a measured command or a server's load, as soon as it has ended."""

    def read(self, results: list[Result], figures: dict[str, float]) -> None:
        """Fill in the sample. `figures` were read from the benchmark's own output."""
        raise NotImplementedError
