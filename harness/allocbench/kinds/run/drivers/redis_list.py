"""mimalloc-bench's Redis benchmark: pipelined clients append to one list.

The case's one step is the server, which alone is preloaded and measured. It listens on no port,
only on a socket in the sample's own folder.
"""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from allocbench.execute.launcher import Command, Tree
from allocbench.execute.proof import Failure
from allocbench.execute.workbench import Result
from allocbench.kinds.run import outputs
from allocbench.kinds.run.drivers import Attempt, steps
from allocbench.plan import Sample

_SOCKET = "redis.sock"
# One command, whose every word after the key is a value to push.
_PUSH = ("lpush", "a", "1", "2", "3", "4", "5", "lrange", "a", "1", "5")
_VALUES_PER_REQUEST = len(_PUSH) - 2
_POLL_SECONDS = 0.01


def measure(attempt: Attempt) -> Sample:
    command = attempt.command(attempt.case.steps[0])
    with attempt.bench.start(
        command,
        attempt.allocator,
        attempt.folder,
        footprint=attempt.watches_memory,
        exempt=attempt.case.exempt,
    ) as running:
        client, failure = _load(attempt, command, running.tree)
        running.tree.send_signal()
        server = running.wait()

    results = [server, client] if client else [server]
    sample: Sample = {"status": "ok"}
    # The server's own failure is the cause of whatever its client saw.
    failure = server.failure() or failure
    if client and not failure:
        try:
            figures = outputs.figures(attempt.case.metrics, [client])
            watched = attempt.watches_memory
            sample |= steps.memory_of([server]) if watched else steps.time_of([server], figures)
        except outputs.Missing as missing:
            failure = missing.failure
    if failure:
        sample = {"status": failure.status, "detail": failure.detail}
    return sample | steps.evidence_of([server]) | {"log": "".join(r.log() for r in results)}


def _load(attempt: Attempt, server: Command, tree: Tree) -> tuple[Result | None, Failure | None]:
    """Run the client, then check that the list holds all that it claims to have pushed."""
    while _ask(attempt.cwd, "PING", server.timeout) != "+PONG":
        if not tree.running:
            return None, Failure("exit", "the server ended before it answered")
        time.sleep(_POLL_SECONDS)
    requests = attempt.variables["redis_requests"]
    argv = [attempt.variables["client"], "-s", _SOCKET, "-r", "1000000", "-n", requests]
    command = replace(server, argv=[*argv, "-q", "-P", "16", *_PUSH])
    client = attempt.bench.run(command, None, attempt.folder)
    if failure := client.failure():
        return client, Failure(failure.status, f"redis-benchmark {failure.detail}")
    wanted = int(requests) * _VALUES_PER_REQUEST
    length = _ask(attempt.cwd, "LLEN a", server.timeout).removeprefix(":")
    if not length.isdecimal() or int(length) < wanted:
        detail = f"{wanted} values were pushed, but the list's length is '{length}'"
        return client, Failure("wrong-output", detail)
    _ask(attempt.cwd, "FLUSHALL", server.timeout)
    return client, None


@contextmanager
def _short_path(folder: Path) -> Iterator[str]:
    """A socket's path may have only 107 bytes, and the folder's own may be longer."""
    handle = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{handle}/{_SOCKET}"
    finally:
        os.close(handle)


def _ask(folder: Path, request: str, timeout: float | None) -> str:
    """The first line of the server's reply, or nothing if it gives none."""
    with suppress(OSError), _short_path(folder) as path, socket.socket(socket.AF_UNIX) as link:
        link.settimeout(timeout)
        link.connect(path)
        link.sendall(f"{request}\r\n".encode())
        with link.makefile("rb") as reply:
            return reply.readline(200).decode(errors="replace").strip()
    return ""
