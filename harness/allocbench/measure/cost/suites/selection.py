"""What an adapter is asked for, and what it answers.

An adapter is a function `select(suite, request)` that turns a suite's benchmarks into cases. It
runs nothing and writes nothing. A benchmark that cannot be run is skipped, with the reason.
"""

from dataclasses import dataclass, field
from pathlib import Path

from allocbench.model.cost import BenchmarkCase
from allocbench.model.plan import Program


@dataclass(frozen=True)
class SuiteRequest:
    """What the user asked of one suite. The names and the size have been checked against it."""

    benchmarks: list[str]
    size: str | None  # None leaves the choice to the adapter
    threads: list[int]
    tree: Path | None
    arch: str
    config: str | None = None  # which of the tree's configurations, where it has several
    params: dict[str, list[str]] = field(default_factory=dict)  # in place of the manifest's values
    generate_inputs: bool = False


@dataclass
class Selection:
    cases: list[BenchmarkCase] = field(default_factory=list)
    programs: dict[str, Program] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)  # hashed, so that a resumed run is the same
    needs: list[str] = field(default_factory=list)  # folders that the cases read
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by benchmark
    notes: list[str] = field(default_factory=list)
