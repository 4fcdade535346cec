"""What the instruments that use perf share."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar, NamedTuple
from weakref import WeakKeyDictionary

from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Result, Workbench
from allocbench.measure.cost.instruments import Instrument
from allocbench.model.cost import CostSample
from allocbench.model.samples import Status

# perf exits with 0 when its command dies of a signal, so a shell turns that into a status.
_KEEPING_STATUS = ("sh", "-c", 'env "$@"; exit $?', "sh")
_trials: WeakKeyDictionary[Workbench, dict[str, "_Trial"]] = WeakKeyDictionary()


class _Trial(NamedTuple):
    arguments: tuple[str, ...]  # those with which perf works here
    obstacle: str = ""


class PerfTool(Instrument):
    """Runs a workload below perf, or attaches perf to a server while its load runs.

    Where perf cannot work, the workload runs as usual and the sample says why it has no figures.
    """

    arguments: ClassVar[tuple[str, ...]]
    modes: ClassVar[tuple[tuple[str, ...], ...]] = ((),)  # further arguments, tried in this order

    def __init__(self, bench: Workbench, sample: CostSample, folder: Path) -> None:
        super().__init__(bench, sample, folder)
        self._files: list[Path] = []
        known = _trials.setdefault(bench, {})
        if self.arguments[0] not in known:
            known[self.arguments[0]] = self._try_perf()
        self._arguments, self._obstacle = known[self.arguments[0]]

    def _try_perf(self) -> _Trial:
        for arguments in (self.arguments + mode for mode in self.modes):
            argv = ["perf", *arguments, "-o", str(self.folder / "trial"), "--", "true"]
            failure = self.bench.run(Command(argv, timeout=120), None, self.folder).failure()
            if not failure:
                return _Trial(arguments)
            if failure.status is Status.NOT_STARTED:
                return _Trial((), "perf was not found; install the package linux-perf")
        return _Trial(
            (),
            "perf may not watch processes here; it needs kernel.perf_event_paranoid at 2 or less "
            "and, in a container, an engine that grants CAP_PERFMON",
        )

    def _perf(self, *arguments: str) -> list[str]:
        self._files.append(self.folder / f"perf-{len(self._files)}")
        output = ("-o", str(self._files[-1]))
        return ["perf", *self._arguments, *output, *arguments, "--", *_KEEPING_STATUS]

    def around(self, command: Command) -> Command:
        return command if self._obstacle else replace(command, wrapper=self._perf())

    def around_server(self, command: Command) -> Command:
        return command

    def around_load(self, command: Command, server: list[int]) -> Command:
        if self._obstacle:
            return command
        return replace(command, argv=[*self._perf("-p", ",".join(map(str, server))), *command.argv])

    def read(self, results: list[Result], figures: dict[str, float]) -> None:
        if self._obstacle:
            self.sample.unavailable = self._obstacle
        else:
            self.read_files(self._files, figures)

    def read_files(self, files: list[Path], figures: dict[str, float]) -> None:
        raise NotImplementedError
