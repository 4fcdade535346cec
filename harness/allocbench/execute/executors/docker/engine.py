"""Reaches the Docker engine that the user's own `docker` command would."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import docker
import requests
import urllib3
from docker.context import ContextAPI
from docker.errors import APIError, DockerException
from docker.utils import kwargs_from_env

from allocbench.base import host
from allocbench.base.errors import UserError
from allocbench.execute.executors.protocol import Lost

# The SDK lets its HTTP library's exceptions through.
FAILURES = (DockerException, requests.RequestException, urllib3.exceptions.HTTPError)
_DEFAULT_ADDRESS = "unix:///var/run/docker.sock"
_ANSWER_SECONDS = 20
_WORK_SECONDS = 600  # a busy engine can take minutes over one large request


@dataclass(frozen=True)
class Engine:
    api: docker.APIClient
    address: str
    info: dict[str, Any]

    @property
    def arch(self) -> str:
        return str(self.info["Architecture"])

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


def _settings() -> dict[str, Any]:
    if os.environ.get("DOCKER_HOST"):
        return dict(kwargs_from_env())
    context = ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
    if context is None or context.Name == "default":
        return {"base_url": _DEFAULT_ADDRESS}
    return {"base_url": context.Host, "tls": context.TLSConfig or False}


@contextmanager
def reach() -> Iterator[Engine]:
    """Connect to the engine. Within the context, its failures are raised as `UserError`."""
    address = os.environ.get("DOCKER_HOST") or _DEFAULT_ADDRESS
    try:
        settings = _settings()
        address = settings["base_url"]
        api = docker.APIClient(**settings, timeout=_ANSWER_SECONDS)
        engine = Engine(api, address, api.info())
    except (*FAILURES, OSError, ValueError) as error:
        raise UserError(
            f"no Docker engine answers at {address} ({reason(error)}); "
            "start one, or point DOCKER_HOST at one"
        ) from None
    if engine.arch not in host.ARCHITECTURES:
        raise UserError(f"the Docker engine at {address} is on {engine.arch}, which is no target")
    api.timeout = _WORK_SECONDS
    try:
        yield engine
    except APIError as error:
        raise UserError(f"the Docker engine refused: {reason(error)}") from None
    except FAILURES as error:
        raise engine.lost(reason(error)) from None
    finally:
        api.close()
