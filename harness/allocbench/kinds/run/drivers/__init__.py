"""Drivers take one sample of a case. Each is a module here with a `measure` function, named by
`Case.driver`."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

from allocbench import discovery
from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Workbench
from allocbench.kinds.run import passes
from allocbench.manifests import template
from allocbench.plan import Sample
from allocbench.suites.model import Case, Step

# Being watched slows a workload down, and that must not be what times it out.
_MEMORY_PASS_PATIENCE = 3


@dataclass(frozen=True)
class Attempt:
    case: Case
    allocator: str
    pass_name: str
    bench: Workbench
    folder: Path  # removed afterwards
    variables: dict[str, str]

    @property
    def watches_memory(self) -> bool:
        return self.pass_name == passes.MEMORY

    @property
    def cwd(self) -> Path:
        return Path(self.variables["scratch"], self.expand(self.case.cwd))

    def expand(self, text: str) -> str:
        return template.expand(text, self.variables)

    def command(self, step: Step) -> Command:
        return Command(
            argv=[self.expand(word) for word in step.argv],
            env={name: self.expand(value) for name, value in self.case.env.items()},
            cwd=self.cwd,
            stdin=self.cwd / self.expand(step.stdin) if step.stdin else None,
            timeout=self.case.timeout * (_MEMORY_PASS_PATIENCE if self.watches_memory else 1),
        )


class Driver(Protocol):
    def measure(self, attempt: Attempt) -> Sample: ...


@functools.cache
def find(name: str) -> Driver:
    return cast(Driver, discovery.module(__name__, name, "driver"))
