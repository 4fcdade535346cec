"""Drivers take one sample of a case. Each is a module here with a `perform` function, named by
`Case.driver`. A driver knows how to run the workload, and the pass's instrument what to measure."""

import functools
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, cast

from allocbench.base import discovery, template
from allocbench.execute import messages
from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Result, Running, Workbench
from allocbench.kinds.run import instruments
from allocbench.kinds.run.outputs import Failed
from allocbench.plan import Sample
from allocbench.suites.model import Case, Step


@dataclass(frozen=True)
class Attempt:
    """One sample in the making. Its methods raise `Failed` for whatever voids the sample."""

    case: Case
    allocator: str
    instrument: instruments.Base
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
                raise Failed("not-started", f"{needed} does not exist")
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
            self._record(command, result)
            return result

        with self.bench.start(
            command, self.allocator, self.folder, footprint=footprint, exempt=exempt
        ) as running:
            yield replace(running, wait=wait)

    def measure(self, command: Command) -> Result:
        with self.start(self.instrument.around(command)) as running:
            result = running.wait()
        if failure := result.failure(self.case.exit_status):
            raise Failed(failure.status, failure.detail)
        return result

    def assist(self, command: Command, status: str, name: str = "") -> Result:
        """Run a command without the allocator. If it fails, the sample gets this status."""
        result = self.bench.run(command, None, self.folder)
        self._record(command, result)
        if failure := result.failure():
            raise Failed(status, f"{name or command.argv[0]} {failure.detail}")
        return result

    def _record(self, command: Command, result: Result) -> None:
        if (text := result.log()) or result.usage.exit_status != 0:
            self.log.append(f"$ {shlex.join(command.argv)}\n{text}--- {result.usage.ending} ---\n")


class Driver(Protocol):
    def perform(self, attempt: Attempt) -> Sample:
        """Run the workload, and give what `attempt.instrument` read of it, or raise `Failed`."""


@functools.cache
def _find(name: str) -> Driver:
    return cast(Driver, discovery.module(__name__, name, "driver"))


def take(attempt: Attempt) -> Sample:
    try:
        sample = {"status": "ok"} | _find(attempt.case.driver).perform(attempt)
    except Failed as failed:
        sample = {"status": failed.status, "detail": failed.detail}
    return sample | _evidence_of(attempt.results) | {"log": "".join(attempt.log)}


def _evidence_of(results: list[Result]) -> Sample:
    """What is kept of every sample, good or bad."""
    served = {tuple(row.values()): row for result in results for row in result.proof.served}
    notes = [note for result in results for note in messages.notes(result.stderr)]
    evidence: Sample = {"served": list(served.values())}
    if results:
        evidence |= {
            "exit_status": results[-1].usage.exit_status,
            "signal": results[-1].usage.signal,
        }
    if notes:
        evidence["notes"] = list(dict.fromkeys(notes))
    if any(result.usage.left_processes for result in results):
        evidence["left_processes"] = True
    return evidence
