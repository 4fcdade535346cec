"""Finds the engine that the user's own `docker` command would use.

The SDK's reader is not used, because it chooses the local engine when a setting cannot be read,
and finds no context unless config.json exists.
"""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from docker.errors import DockerException
from docker.tls import TLSConfig
from docker.utils import kwargs_from_env

from allocbench.base import paths
from allocbench.base.errors import UserError

_T = TypeVar("_T")
_LOCAL = "unix:///var/run/docker.sock"


@dataclass(frozen=True)
class Endpoint:
    address: str
    tls: TLSConfig | bool = False


class _Config(msgspec.Struct, rename="camel"):
    current_context: str = ""


class _StoredEndpoint(msgspec.Struct):
    host: str = msgspec.field(name="Host")
    unverified: bool = msgspec.field(name="SkipTLSVerify", default=False)


class _Endpoints(msgspec.Struct):
    docker: _StoredEndpoint


class _Context(msgspec.Struct, rename="pascal"):
    endpoints: _Endpoints


def _read(path: Path, shape: type[_T]) -> _T | None:
    try:
        return msgspec.json.decode(path.read_bytes().strip() or b"{}", type=shape)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise UserError(
            f"cannot tell which Docker engine to use from {path} ({why}); "
            "repair it, or set DOCKER_HOST"
        ) from None


def _tls(folder: Path, unverified: bool) -> TLSConfig | bool:
    authority, certificate, key = (folder / f"{name}.pem" for name in ("ca", "cert", "key"))
    if not folder.is_dir() and not unverified:
        return False
    return TLSConfig(
        client_cert=(str(certificate), str(key)) if key.exists() and certificate.exists() else None,
        ca_cert=str(authority) if authority.exists() else None,
        verify=not unverified,
    )


def current() -> Endpoint:
    """Follow DOCKER_HOST, or else DOCKER_CONTEXT, or else the context that config.json names."""
    if os.environ.get("DOCKER_HOST"):
        try:
            settings = kwargs_from_env()
        except DockerException as error:
            raise UserError(f"cannot use the certificates for DOCKER_HOST: {error}") from None
        return Endpoint(settings["base_url"], settings.get("tls", False))
    folder = paths.expand(os.environ.get("DOCKER_CONFIG") or "~/.docker")
    name, source = os.environ.get("DOCKER_CONTEXT"), "DOCKER_CONTEXT"
    if not name:
        source = str(folder / "config.json")
        name = (_read(Path(source), _Config) or _Config()).current_context
    if name in ("", "default"):
        return Endpoint(_LOCAL)
    key = hashlib.sha256(os.fsencode(name)).hexdigest()
    context = _read(folder / "contexts/meta" / key / "meta.json", _Context)
    if context is None:
        raise UserError(
            f"{source} names the Docker context '{name}', which does not exist; "
            "see `docker context ls`"
        )
    stored = context.endpoints.docker
    if not stored.host.startswith("tcp://"):
        return Endpoint(stored.host)
    return Endpoint(stored.host, _tls(folder / "contexts/tls" / key / "docker", stored.unverified))
