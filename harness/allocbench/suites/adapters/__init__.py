"""Adapters turn a suite's benchmarks into cases. Each is a module here with a `select` function,
named by the `adapter` key of a suite.toml."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, cast

from allocbench.base import discovery
from allocbench.suites.manifest import Suite
from allocbench.suites.model import Selection


@dataclass(frozen=True)
class Request:
    """What the user asked of one suite. Names and the size have been checked against it."""

    benchmarks: list[str]
    size: str | None  # None leaves the choice to the adapter
    threads: list[int]
    tree: Path | None
    arch: str
    config: str | None = None  # which of the tree's configurations, where it has several
    params: dict[str, list[str]] = field(default_factory=dict)  # in place of the manifest's values


class Adapter(Protocol):
    def select(self, suite: Suite, request: Request) -> Selection:
        """Runs and writes nothing. A benchmark that cannot run is skipped, with the reason."""


def find(name: str) -> Adapter:
    return cast(Adapter, discovery.module(__name__, name, "adapter"))
