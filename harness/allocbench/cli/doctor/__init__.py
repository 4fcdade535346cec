"""What `allocbench doctor` looks at. Each module has a `findings` function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from allocbench.base import discovery
from allocbench.base.errors import UserError

# absent: something optional is not there. missing: nothing can be measured without it.
State = Literal["ok", "note", "absent", "missing"]


@dataclass(frozen=True)
class Finding:
    subject: str
    state: State
    detail: str


def attempt(subject: str, look: Callable[[], str], otherwise: State = "absent") -> Finding:
    """Try something. If it fails, report the error of a real run, which names the remedy."""
    try:
        return Finding(subject, "ok", look())
    except UserError as error:
        return Finding(subject, otherwise, str(error).partition("\n")[0])


def examine() -> list[Finding]:
    modules = (discovery.module(__name__, name, "topic") for name in discovery.names(__name__))
    return [finding for module in modules for finding in module.findings()]
