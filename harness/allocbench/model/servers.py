"""What makes a benchmark a server: a load to put on it, and ways to check on it."""

from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Question:
    """A check on a server. It sends text, runs a command, or else reads the server's own output."""

    send: str = ""
    command: list[str] = field(default_factory=list)
    expect: str = ""


@dataclass(frozen=True)
class Server:
    """docs/servers.md describes the manifest keys of the same names."""

    load: list[str]
    warm_up: list[str]
    ready: Question | None
    ready_timeout: float
    port: int  # 0 for a free one
    requests: str
    errors: str
    served: Question | None
    log_errors: str
    recycles: bool
    unprivileged: bool
    fixed_rate: bool = False

    def texts(self) -> Iterator[tuple[str, str]]:
        """Yield each text that may hold placeholders, with its key in a manifest."""
        yield from (("load", word) for word in self.load)
        yield from (("warm_up", word) for word in self.warm_up)
        for key, question in (("ready", self.ready), ("served", self.served)):
            if question:
                yield from ((key, text) for text in (question.send, *question.command))
