"""Where a server of ours listens, and how to put a question to it."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from allocbench.measure.cost.suites.servers import processes
from allocbench.model.samples import Failed, Status

LOOPBACK = "127.0.0.1"
_LONGEST_SOCKET_PATH = 107
_LONGEST_REPLY = 1 << 20
_PAUSE_SECONDS, _PAUSE_AFTER_MATCH_SECONDS = 1, 0.01


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def socket_name(path: Path, cwd: Path) -> str:
    """Return a path to the socket that is short enough for a socket address."""
    fits = len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH
    return str(path) if fits else os.path.relpath(path, cwd)


@dataclass(frozen=True)
class Endpoint:
    """A TCP port on the loopback address or, if there is none, a socket in our scratch folder."""

    port: int
    path: Path

    def check_unused(self) -> None:
        if self.port and processes.listeners(self.port):
            raise self._taken()

    def is_served_by(self, launcher: int) -> bool:
        """Whether the tree listens here. Nothing may be sent before this is true."""
        if not self.port:
            return self.path.is_socket()
        if not (listeners := processes.listeners(self.port)):
            return False
        try:
            ours = processes.open_files(processes.descendants(launcher))
        except PermissionError:
            raise Failed(
                Status.NOT_READY,
                f"cannot tell whether port {self.port} is the server's, as its /proc/PID/fd is "
                "closed to us; run allocbench as an ordinary user, or use {socket}",
            ) from None
        # A server that is on its way out has closed the socket since the first look.
        if (listeners - ours) & processes.listeners(self.port):
            raise self._taken()
        return listeners <= ours

    def _taken(self) -> Failed:
        return Failed(
            Status.PORT_TAKEN, f"another program listens on port {self.port}; it was left alone"
        )

    @contextmanager
    def _connection(self, timeout: float) -> Iterator[socket.socket]:
        with socket.socket(socket.AF_INET if self.port else socket.AF_UNIX) as link:
            link.settimeout(timeout)
            if self.port:
                link.connect((LOOPBACK, self.port))
            else:
                folder = os.open(self.path.parent, os.O_PATH | os.O_DIRECTORY)
                try:  # the folder's own path may be too long for an address
                    link.connect(f"/proc/self/fd/{folder}/{self.path.name}")
                finally:
                    os.close(folder)
            yield link

    def ask(self, request: str, expect: str, timeout: float) -> str:
        """Send a request, and read until the reply ends or pauses, as many servers never close."""
        reply = ""
        with suppress(OSError), self._connection(timeout) as link:
            link.sendall(request.encode())
            while len(reply) < _LONGEST_REPLY and (part := link.recv(1 << 16)):
                reply += part.decode(errors="replace")
                matched = re.search(expect, reply, re.MULTILINE)
                link.settimeout(_PAUSE_AFTER_MATCH_SECONDS if matched else _PAUSE_SECONDS)
        return reply
