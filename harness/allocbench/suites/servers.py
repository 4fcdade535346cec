"""What makes a benchmark a server: a load to put on it, and ways to check on it.

See docs/servers.md for the keys, and kinds/run/drivers/server.py for their use.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from allocbench.base import target
from allocbench.base.toml import Table
from allocbench.suites.manifest import read_words
from allocbench.suites.model import SCORE, Case, Metric

DRIVER = "server"
KEYS = (
    *("load", "warm_up", "load_package", "ready", "ready_timeout", "port", "requests", "errors"),
    *("served", "log_errors", "recycles", "fixed_rate", "unprivileged"),
)
VARIABLES = ("port", "socket", "client_threads")
_LOAD = "Server load"
METRICS = {
    "cpu_per_request": Metric("µs", "lower", group=_LOAD),
    "requests": Metric("", "", group=_LOAD),
    "errors": Metric("", "", group=_LOAD),
    "server_busy": Metric("%", "", group=_LOAD),
    "client_busy": Metric("%", "", group=_LOAD),
}
# Debian keeps servers here, and leaves these folders out of an ordinary user's PATH.
_SERVER_FOLDERS = ("/usr/local/sbin", "/usr/sbin", "/sbin")


@dataclass(frozen=True)
class Question:
    """Asked by sending text or running a command. With neither, the server's output answers."""

    send: str = ""
    command: list[str] = field(default_factory=list)
    expect: str = ""


@dataclass(frozen=True)
class Server:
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

    @staticmethod
    def of(case: Case) -> Server:
        data: dict[str, Any] = case.details[DRIVER]
        asked = (key for key in ("ready", "served") if data[key])
        nested: dict[str, Any] = {key: Question(**data[key]) for key in asked}
        return Server(**data | nested)

    def texts(self) -> Iterator[tuple[str, str]]:
        """Each text that may hold placeholders, with its key."""
        yield from (("load", word) for word in self.load)
        yield from (("warm_up", word) for word in self.warm_up)
        for key, question in (("ready", self.ready), ("served", self.served)):
            if question:
                yield from ((key, text) for text in (question.send, *question.command))


def locate(word: str, env: dict[str, str]) -> str:
    """The word, or the program's path if it is in a folder for servers but not on PATH."""
    if "/" in word or target.which(word, path=env.get("PATH")):
        return word
    return target.which(word, path=os.pathsep.join(_SERVER_FOLDERS)) or word


def _question(benchmark: Table, key: str) -> Question | None:
    if key not in benchmark:
        return None
    table = benchmark.table(key).allow("send", "command", "expect")
    if "send" in table and "command" in table:
        raise table.error("command", "give either send or command, not both")
    command = read_words(table, "command", table.data["command"]) if "command" in table else []
    # A command's exit status is an answer in itself, except where a number is wanted.
    expect = table.pattern("expect", "" if command and key == "ready" else None)
    return Question(table.get("send", str, ""), command, expect)


def _read(table: Table) -> Server:
    warm_up = table.data.get("warm_up", table.data["load"])
    server = Server(
        load=read_words(table, "load", table.data["load"]),
        warm_up=[] if warm_up is False else read_words(table, "warm_up", warm_up),
        ready=_question(table, "ready"),
        ready_timeout=table.positive("ready_timeout", 60),
        port=table.count("port", 1) if "port" in table else 0,
        requests=table.pattern("requests", ""),
        errors=table.pattern("errors", ""),
        served=_question(table, "served"),
        log_errors=table.pattern("log_errors", ""),
        recycles=table.get("recycles", bool, False),
        unprivileged=table.get("unprivileged", bool, False),
    )
    if server.port > 65535:
        raise table.error("port", f"must be from 1 to 65535, not {server.port}")
    if server.served and not server.requests:
        raise table.error("served", "it is compared with `requests`, so give that too")
    if server.served and re.compile(server.served.expect).groups != 1:
        raise table.error("served.expect", r"needs one group around the number, such as (\d+)")
    return server


def attach(table: Table, case: Case) -> Case:
    """The case, made a server's if the benchmark has a `load`."""
    if "load" not in table:
        for key in (key for key in KEYS if key in table):
            raise table.error(key, "only a server has this; add `load`, the command that loads it")
        return case
    for key in (key for key in ("commands", "outputs") if key in table):
        raise table.error(key, "a server cannot have this; check on it with `ready` or `served`")
    if SCORE not in case.metrics:
        raise table.error(SCORE, "missing; a server needs a pattern for the load's output")
    for name in case.metrics.keys() & METRICS.keys():
        raise table.error(f"metrics.{name}", "allocbench uses that name; choose another")
    server = _read(table)
    pace = "at a fixed rate" if table.get("fixed_rate", bool, False) else "under closed-loop load"
    metrics = {
        name: replace(metric, group=f"Latency {pace}") if name.startswith("latency") else metric
        for name, metric in case.metrics.items()
    }
    patterns = {"cpu_per_request": server.requests, "requests": server.requests}
    patterns["errors"] = server.errors
    metrics |= {name: metric for name, metric in METRICS.items() if patterns.get(name, True)}
    return replace(case, driver=DRIVER, details={DRIVER: asdict(server)}, metrics=metrics)
