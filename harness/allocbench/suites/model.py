"""A case: one benchmark at one size, thread count and set of parameters, as plain data.

Commands, variables and paths in a case are templates (see manifests/template.py). They are
filled in from `Case.variables` and, on the machine that performs them, from `LATE_VARIABLES`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from allocbench.build.programs import Program

LATE_VARIABLES = ("program", "python", "here", "scratch")
SCORE = "score"


@dataclass(frozen=True)
class Step:
    """One invocation. Those not measured prepare or validate, and run without the allocator."""

    argv: list[str]
    stdin: str = ""
    measured: bool = True


@dataclass(frozen=True)
class Output:
    """A result of the benchmark that must exist and, if compared, match the baseline's."""

    source: str = "stdout"  # stdout, stderr, or a glob in the working folder
    compare: bool = True
    keep: str = ""  # only the lines that match this
    drop: str = ""  # and not those that match this
    sort: bool = False
    before: str = ""  # only what precedes the last occurrence of this text


@dataclass(frozen=True)
class Metric:
    unit: str
    better: str  # lower or higher; empty for a figure that gets no ratio
    pattern: str = ""  # finds it in the benchmark's output
    group: str = ""  # the title of a table that it shares with others


@dataclass(frozen=True)
class Case:
    suite: str
    benchmark: str
    steps: list[Step]
    size: str = ""
    threads: int = 1
    threaded: bool = False  # whether the thread count reaches the benchmark at all
    params: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    here: str = ""  # the manifest's folder, as a portable path
    program: str = ""  # a key of Plan.programs
    cwd: str = "{scratch}"
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # written into the scratch folder first
    timeout: float = 3600.0
    exit_status: int = 0
    exempt: list[str] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    metrics: dict[str, Metric] = field(default_factory=dict)  # SCORE, if here, replaces time
    driver: str = "steps"  # a module in kinds/run/drivers
    details: dict[str, Any] = field(default_factory=dict)  # the adapter's and the driver's own

    @property
    def params_text(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.params.items())

    @property
    def identity(self) -> dict[str, Any]:
        """The columns that say what was measured."""
        names = ("suite", "benchmark", "size", "threads")
        return {name: getattr(self, name) for name in names} | {"params": self.params_text}

    @property
    def key(self) -> str:
        parts = (self.suite, self.benchmark, self.size, f"t{self.threads}", self.params_text)
        return "/".join(part for part in parts if part)

    def texts(self) -> Iterator[tuple[str, str]]:
        """Each text that may hold placeholders, with its key in a manifest."""
        yield "cwd", self.cwd
        yield from ((f"env.{name}", value) for name, value in self.env.items())
        yield from ((f"files.{name}", text) for name, text in self.files.items())
        for step in self.steps:
            yield from (("command" if step.measured else "setup", word) for word in step.argv)
            yield "stdin", step.stdin

    @staticmethod
    def from_json(data: dict[str, Any]) -> Case:
        nested: dict[str, Any] = {
            "steps": [Step(**step) for step in data["steps"]],
            "outputs": [Output(**output) for output in data["outputs"]],
            "metrics": {name: Metric(**metric) for name, metric in data["metrics"].items()},
        }
        return Case(**data | nested)


@dataclass
class Selection:
    """What an adapter found to run."""

    cases: list[Case] = field(default_factory=list)
    programs: dict[str, Program] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)  # hashed, so that a resumed run is the same
    needs: list[str] = field(default_factory=list)  # folders that the cases read
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by benchmark
    notes: list[str] = field(default_factory=list)
