"""The connection to a Docker engine, or to Podman's service, which speaks the same protocol."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException

from allocbench.base import host
from allocbench.base.errors import UserError
from allocbench.execute.executors.docker import contexts, ssh
from allocbench.execute.executors.protocol import Lost

# The SDK lets its HTTP library's exceptions through.
FAILURES = (DockerException, requests.RequestException, urllib3.exceptions.HTTPError)
# Debian, Go and images use these names. Podman describes its machine with them too.
DEBIAN_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}
_ANSWER_SECONDS = 20
_WORK_SECONDS = 600  # a busy engine can take minutes over one large request


@dataclass(frozen=True)
class Engine:
    api: docker.APIClient
    address: str
    info: dict[str, Any]

    @property
    def arch(self) -> str:
        said = str(self.info["Architecture"])
        return next((arch for arch, name in DEBIAN_NAMES.items() if name == said), said)

    def clock(self) -> int:
        """Return the engine's time, which may differ from this machine's."""
        return int(datetime.fromisoformat(self.api.info()["SystemTime"]).timestamp())

    def lost(self, why: str) -> Lost:
        return Lost(f"lost the Docker engine at {self.address} ({why})")

    @property
    def sees_our_files(self) -> bool:
        """Whether a bind mount would show this machine's files, with their owners unchanged."""
        facts, options = host.describe(), " ".join(self.info.get("SecurityOptions") or ())
        return (
            self.address.startswith("unix:")
            and (self.info["Name"], self.info["KernelVersion"]) == (facts.name, facts.kernel)
            and not any(word in options for word in ("rootless", "userns"))
        )


def reason(error: BaseException) -> str:
    """Return an error's root cause, without the layers that the HTTP libraries wrap it in."""
    if isinstance(error, APIError):
        return str(error.explanation)
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error).partition("\n")[0]


def _connect(endpoint: contexts.Endpoint, tunnel: ssh.Tunnel | None) -> Engine:
    address = endpoint.address
    try:
        url, tls = (tunnel.address, False) if tunnel else (address, endpoint.tls)
        api = docker.APIClient(url, tls=tls, timeout=_ANSWER_SECONDS)
        return Engine(api, address, api.info())
    except (*FAILURES, OSError, ValueError) as error:
        if said := tunnel and tunnel.complaint():
            raise UserError(f"cannot reach the Docker engine at {address}: {said}") from None
        raise UserError(
            f"no Docker engine answers at {address} ({reason(error)}); "
            "start one, or point DOCKER_HOST at one"
        ) from None


@contextmanager
def reach() -> Iterator[Engine]:
    """Connect to the engine. Within the context, its failures are raised as `UserError`."""
    endpoint = contexts.current()
    over_ssh = endpoint.address.startswith("ssh://")
    with ssh.tunnel(endpoint.address) if over_ssh else nullcontext() as tunnel:
        engine = _connect(endpoint, tunnel)
        engine.api.timeout = _WORK_SECONDS
        try:
            if engine.arch not in host.ARCHITECTURES:
                raise UserError(
                    f"the Docker engine at {engine.address} is on {engine.arch}, which is no target"
                )
            yield engine
        except APIError as error:
            raise UserError(f"the Docker engine refused: {reason(error)}") from None
        except FAILURES as error:
            raise engine.lost(reason(error)) from None
        finally:
            engine.api.close()
