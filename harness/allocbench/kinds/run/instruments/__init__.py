"""An instrument is what one pass measures, whichever driver runs the workload.

Each is a module here, named after its pass, with a subclass of `Base` called `Instrument`.
An instance serves one sample.
"""

import functools
from pathlib import Path
from typing import cast

from allocbench.base import discovery
from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Result, Workbench
from allocbench.plan import Sample


class Base:
    footprint = False  # whether the launcher follows the tree's memory
    patience = 3  # being watched slows a workload down, and that must not be what times it out

    def __init__(self, bench: Workbench, allocator: str, folder: Path) -> None:
        self.bench = bench
        self.allocator = allocator
        self.folder = folder

    def around(self, command: Command) -> Command:
        """Adapt a command that is measured from start to end."""
        return command

    def around_server(self, command: Command) -> Command:
        return self.around(command)

    def around_load(self, command: Command, server: list[int]) -> Command:
        """Adapt a server's load generator, to watch these processes for as long as it runs."""
        return command

    def read(self, results: list[Result], figures: dict[str, float]) -> Sample:
        """What was measured. `figures` are those read from the benchmark's output."""
        raise NotImplementedError


@functools.cache
def find(name: str) -> type[Base]:
    return cast(type[Base], discovery.module(__name__, name, "pass").Instrument)
