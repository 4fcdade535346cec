"""Report formats. Each is a module here with a `render` function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, cast

from allocbench.base import discovery

if TYPE_CHECKING:
    from allocbench.render.report import Report


class Format(Protocol):
    def render(self, reports: Sequence[Report], to_stdout: bool) -> str: ...


def names() -> list[str]:
    return discovery.names(__name__)


def find(name: str) -> Format:
    return cast(Format, discovery.module(__name__, name, "format"))
