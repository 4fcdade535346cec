"""Reads the keys of a suite.toml that make a benchmark a server (docs/servers.md)."""

from __future__ import annotations

import os
import re
from dataclasses import replace

from allocbench.base import target
from allocbench.base.toml import Table
from allocbench.measure.cost.suites.manifest import read_words
from allocbench.measure.cost.suites.servers import apache, request
from allocbench.model.cost import SCORE, BenchmarkCase, Details, Driver, Metric
from allocbench.model.servers import Question, Server

KEYS = (
    *("load", "warm_up", "load_package", "ready", "ready_timeout", "port", "requests", "errors"),
    *("served", "log_errors", "recycles", "fixed_rate", "unprivileged", *request.KEYS),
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


def _search_paths(env: dict[str, str]) -> list[str | None]:
    """Return the values of PATH under which to look for a server. None is the target's own."""
    return [env.get("PATH"), os.pathsep.join(_SERVER_FOLDERS)]


def locate(word: str, env: dict[str, str]) -> str:
    """Return a server's path if it is in an sbin folder but not on PATH, or else its name."""
    usual, sbin = _search_paths(env)
    if "/" in word or target.which(word, path=usual):
        return word
    return target.which(word, path=sbin) or word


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
        ready_timeout=table.seconds("ready_timeout", 60),
        port=table.count("port", 1) if "port" in table else 0,
        requests=table.pattern("requests", ""),
        errors=table.pattern("errors", ""),
        served=_question(table, "served"),
        log_errors=table.pattern("log_errors", ""),
        recycles=table.get("recycles", bool, False),
        unprivileged=table.get("unprivileged", bool, False),
        fixed_rate=table.get("fixed_rate", bool, False),
    )
    if server.port > 65535:
        raise table.error("port", f"must be from 1 to 65535, not {server.port}")
    if server.served and not server.requests:
        raise table.error("served", "it is compared with `requests`, so give that too")
    if server.served and re.compile(server.served.expect).groups != 1:
        raise table.error("served.expect", r"needs one group around the number, such as (\d+)")
    return server


def attach(table: Table, case: BenchmarkCase) -> BenchmarkCase:
    """Turn the case into a server's case if the benchmark has a `load`."""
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
    case, server = request.applied(table, case, _read(table))
    if case.steps[-1].argv[0] == apache.PLACEHOLDER:
        case = apache.adapted(case, _search_paths(case.env))
    pace = "at a fixed rate" if server.fixed_rate else "under closed-loop load"
    metrics = {
        name: replace(metric, group=f"Latency {pace}") if name.startswith("latency") else metric
        for name, metric in case.metrics.items()
    }
    patterns = {"cpu_per_request": server.requests, "requests": server.requests}
    patterns["errors"] = server.errors
    metrics |= {name: metric for name, metric in METRICS.items() if patterns.get(name, True)}
    return replace(case, driver=Driver.SERVER, details=Details(server=server), metrics=metrics)
