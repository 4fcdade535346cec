"""Reaches an ssh:// engine through the user's own ssh client, as the `docker` command does.

The SDK connects to a private socket. Each connection becomes the standard input and output of one
ssh, which ends when the connection does, however allocbench itself ends.
"""

import shlex
import shutil
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from allocbench.base import paths
from allocbench.base.errors import UserError
from allocbench.execute.launcher import tail

_UNKNOWN_KEY = "Host key verification failed"


def _command(address: str) -> list[str]:
    url = urlsplit(address)
    if url.password is not None:
        raise UserError("an ssh:// address cannot hold a password; use a key")
    if not (client := shutil.which("ssh")):
        raise UserError(f"{address} needs ssh; install the package openssh-client")
    remote = ["docker", *([f"--host=unix://{url.path}"] if url.path.strip("/") else [])]
    remote += ["system", "dial-stdio"]
    # A run makes several connections, and nobody may be there to answer a prompt.
    return [client, "-T", "-oBatchMode=yes", "--", f"ssh://{url.netloc}", shlex.join(remote)]


class Tunnel:
    def __init__(self, command: list[str], listener: socket.socket, log: Path) -> None:
        self.address = f"unix://{listener.getsockname()}"
        self._command, self._listener, self._log = command, listener, log
        self._clients: list[subprocess.Popen[bytes]] = []
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with suppress(OSError), self._log.open("ab") as log:
            while True:
                with self._listener.accept()[0] as link:
                    self._clients = [client for client in self._clients if client.poll() is None]
                    # In a session of its own, ssh is spared by Ctrl-C, and the ssh that it starts
                    # for a jump host has no terminal to prompt on.
                    client = subprocess.Popen(
                        self._command,
                        stdin=link.fileno(),
                        stdout=link.fileno(),
                        stderr=log,
                        start_new_session=True,
                    )
                    self._clients.append(client)

    def complaint(self) -> str:
        """Return the last things that ssh or the remote command said, in one line."""
        lines = list(
            dict.fromkeys(filter(None, map(str.strip, tail(self._log, 4000).splitlines())))
        )
        if any(_UNKNOWN_KEY in line for line in lines):
            return "ssh does not know the host's key, or it has changed; connect once with ssh"
        return "; ".join(lines[-2:])

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        for client in self._clients:
            client.terminate()
            client.wait()


@contextmanager
def tunnel(address: str) -> Iterator[Tunnel]:
    command = _command(address)
    with paths.scratch() as scratch, socket.socket(socket.AF_UNIX) as listener:
        # Whoever can connect acts as the user on the remote engine.
        private = scratch / "ssh"
        private.mkdir(mode=0o700)
        listener.bind(str(private / "socket"))
        listener.listen()
        opened = Tunnel(command, listener, private / "log")
        try:
            yield opened
        finally:
            opened.close()
