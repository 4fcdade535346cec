"""One sample of a benchmark in the making.

A driver knows how to run the benchmark, and the pass's instrument knows what to measure. Both
work through an `Attempt`.
"""

import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from allocbench.base import paths, template
from allocbench.execute import messages
from allocbench.execute.launcher import Command, Tree
from allocbench.execute.turns import Player, Playing
from allocbench.execute.workbench import Result, Running, Workbench
from allocbench.measure.cost.instruments import Instrument
from allocbench.model.cost import BenchmarkCase, CostSample, Death, Step
from allocbench.model.samples import Failed, Status


@dataclass(frozen=True)
class Attempt:
    """Its methods raise `Failed` for whatever voids the sample."""

    case: BenchmarkCase
    sample: CostSample
    instrument: Instrument
    bench: Workbench
    folder: Path  # removed afterwards
    variables: dict[str, str]
    results: list[Result] = field(default_factory=list)  # of the commands under the allocator
    log: list[str] = field(default_factory=list)

    @property
    def cwd(self) -> Path:
        return Path(self.variables["scratch"], self.expand(self.case.cwd))

    def expand(self, text: str) -> str:
        return template.expand(text, self.variables)

    def words(self) -> Iterator[str]:
        """Yield the arguments and standard input of every step, where they are known beforehand."""
        for step in self.case.steps:
            for word in (*step.argv[1:], step.stdin):
                if template.names(word) <= self.variables.keys():
                    yield self.expand(word)

    def command(self, step: Step) -> Command:
        command = Command(
            argv=[self.expand(word) for word in step.argv],
            env={name: self.expand(value) for name, value in self.case.env.items()},
            cwd=self.cwd,
            stdin=self.cwd / self.expand(step.stdin) if step.stdin else None,
            timeout=self.case.timeout * self.instrument.patience,
        )
        for needed in (command.cwd, command.stdin):
            if needed and not needed.exists():
                raise Failed(Status.NOT_STARTED, f"{needed} does not exist")
        return command

    def write_files(self) -> list[Path]:
        """Put the case's `files` into the scratch folder."""
        written = []
        for name, text in self.case.files.items():
            path = Path(self.variables["scratch"], name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self.expand(text), encoding="utf-8")
            written.append(path)
        return written

    @contextmanager
    def start(self, command: Command) -> Iterator[Running]:
        """Start a command under the allocator. Waiting for it adds it to `results`."""
        footprint, exempt = self.instrument.footprint, self.case.exempt

        def wait() -> Result:
            result = running.wait()
            self.results.append(result)
            self.instrument.notice(result, is_load=False)
            self._record(command, result)
            return result

        with self.bench.start(
            command, self.sample.allocator, self.folder, footprint=footprint, exempt=exempt
        ) as running:
            yield replace(running, wait=wait)

    def measure(self, command: Command) -> Playing[Result]:
        command = self.instrument.around(command)
        with self.start(command) as running:
            if command.in_turns:
                yield Player(running.tree)
            result = running.wait()
        if failure := result.failure(self.case.exit_status):
            raise Failed(failure.status, failure.detail)
        return result

    def assist(self, command: Command, status: Status, name: str = "") -> Result:
        """Run a command without the allocator. If it fails, the sample gets this status."""
        return self._assisted(command, self.bench.run(command, None, self.folder), status, name)

    def load(self, command: Command, server: Tree, name: str) -> Playing[Result]:
        """Put a load on a server. If the load takes turns, the server runs only during them."""
        with self.bench.start(command, None, self.folder) as running:
            if command.in_turns:
                server.pause()
                yield Player(running.tree, server)
                server.proceed()
            result = running.wait()
        self.instrument.notice(result, is_load=True)
        return self._assisted(command, result, Status.LOAD, name)

    def _assisted(self, command: Command, result: Result, status: Status, name: str) -> Result:
        self._record(command, result)
        if failure := result.failure():
            raise Failed(status, f"{name or command.argv[0]} {failure.detail}")
        return result

    def _record(self, command: Command, result: Result) -> None:
        if (text := result.log()) or result.usage.exit_status != 0:
            self.log.append(f"$ {shlex.join(command.argv)}\n{text}--- {result.usage.ending} ---\n")

    def record_evidence(self) -> None:
        """Add to the sample what is kept of every attempt, whether or not it succeeded."""
        sample, results = self.sample, self.results
        sample.served = list(dict.fromkeys(row for r in results for row in r.proof.served))
        sample.notes = tuple(
            dict.fromkeys(note for r in results for note in messages.notes(r.stderr))
        )
        sample.left_processes = any(result.usage.left_processes for result in results)
        deaths: Counter[tuple[str, int]] = Counter()
        for death in (death for result in results for death in result.deaths):
            deaths[death.program, death.code] += death.count
        sample.deaths = tuple(Death(*kind, count) for kind, count in deaths.items())
        sample.bypasses = tuple(dict.fromkeys(text for r in results for text in r.proof.bypasses))
        if full := next(filter(paths.is_full, (paths.temporary(), self.cwd)), None):
            sample.full_disk = str(full)
        sample.log = "".join(self.log)
        if results:
            sample.exit_status, sample.signal = (
                results[-1].usage.exit_status,
                results[-1].usage.signal,
            )
