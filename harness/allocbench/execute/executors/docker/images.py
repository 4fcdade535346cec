"""Builds and finds the image that plans run in."""

import shutil
import subprocess
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from docker.errors import NotFound

from allocbench.base import paths
from allocbench.base.errors import UserError
from allocbench.execute.executors.docker import archives, mirrors
from allocbench.execute.executors.docker.engine import DEBIAN_NAMES, Engine

RELEASE = "bookworm"
_ARCH_LABEL = "allocbench.arch"
_LOG_LINES = 15

Say = Callable[[str], None]


def default_name(arch: str) -> str:
    return f"allocbench:{arch}"


def _inspect(engine: Engine, name: str) -> dict[str, Any] | None:
    with suppress(NotFound):
        return dict(engine.api.inspect_image(name))  # type: ignore[no-untyped-call]
    return None


def find(engine: Engine, name: str | None, arch: str) -> dict[str, Any]:
    """Return the engine's description of the image for this target."""
    name = name or default_name(arch)
    image = _inspect(engine, name)
    option = "" if arch == engine.arch else f" --arch {arch}"
    if image is None and name.startswith("sha256:"):
        raise UserError(f"this engine lacks the run's image, {name}; load it, or start a new run")
    if image is None:
        raise UserError(
            f"the Docker engine has no image {name}; make it with `allocbench image build{option}`"
        )
    if DEBIAN_NAMES[engine.arch] != image["Architecture"]:
        raise UserError(
            f"{name} was built on {image['Architecture']} and this engine is on {engine.arch}; "
            f"make its own with `allocbench image build{option}`"
        )
    made_for = (image["Config"].get("Labels") or {}).get(_ARCH_LABEL, arch)
    if arch not in (made_for, engine.arch):
        raise UserError(f"{name} cannot run {arch}; use `allocbench image build{option}`")
    return image


def _sources() -> list[str]:
    """Return the lines for sources.list. With none, mmdebstrap uses Debian's own mirrors."""
    main, security = mirrors.debian_mirror("Debian"), mirrors.debian_mirror("Debian-Security")
    lines = [f"deb {main} {RELEASE} main", f"deb {main} {RELEASE}-updates main"] if main else []
    return [*lines, f"deb {security} {RELEASE}-security main"] if main and security else lines


def bootstrap(engine: Engine, fresh: bool, say: Say) -> str:
    """Make a base image from Debian's packages, unless there is one, and return its name."""
    name = f"allocbench-base:{RELEASE}"
    if not fresh and _inspect(engine, name):
        say(f"Using the base {name}, made earlier")
        return name
    if not shutil.which("mmdebstrap"):
        raise UserError("--bootstrap needs the package mmdebstrap")
    command = ["mmdebstrap", "--variant=apt", f"--architectures={DEBIAN_NAMES[engine.arch]}"]
    command += [f'--aptopt={key} "{value}"' for key, value in mirrors.apt_settings().items()]
    command += ["--dpkgopt=force-unsafe-io"]
    command += [f"--dpkgopt=path-exclude=/usr/share/{unread}/*" for unread in ("man", "locale")]
    say(f"Making the base {name} with mmdebstrap")
    with paths.scratch() as scratch:
        root, log = scratch / "root.tar", deque[str](maxlen=_LOG_LINES)
        with subprocess.Popen(
            [*command, RELEASE, root, *_sources()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                log.append(line.rstrip())
                say(log[-1])
        if process.returncode:
            raise UserError("mmdebstrap failed:\n" + "\n".join(log))
        repository, _, tag = name.partition(":")
        with root.open("rb") as file:
            engine.api.import_image_from_data(file, repository, tag)
    return name


def build(engine: Engine, name: str, arch: str, base: str | None, fresh: bool, say: Say) -> str:
    """Build the Dockerfile, and return the image's id."""
    arguments = mirrors.build_arguments() | ({"BASE": base} if base else {})
    if arch != engine.arch:
        triplet = f"{arch.replace('_', '-')}-linux-gnu"
        arguments |= {"GUEST": DEBIAN_NAMES[arch], "GUEST_TRIPLET": triplet}
    recipe = ("Dockerfile", "container", "pyproject.toml", "LICENSE")
    members = archives.own_code() | {file: paths.DATA / file for file in recipe}
    if authorities := mirrors.certificates():
        members["build-ca.crt"] = authorities
    log = deque[str](maxlen=_LOG_LINES)
    with archives.packed(members, sources_only=True) as context:
        events = engine.api.build(
            fileobj=context,
            custom_context=True,
            tag=name,
            buildargs=arguments,
            labels={_ARCH_LABEL: arch},
            nocache=fresh,
            forcerm=True,
            rm=True,
            network_mode="host",  # a mirror or proxy may be one that only the host can reach
            decode=True,
        )
        for event in events:
            if "error" in event:
                raise _failure(event["error"], list(log))
            for line in filter(str.strip, event.get("stream", "").splitlines()):
                log.append(line)
                say(line)
    return str(find(engine, name, arch)["Id"])


def _failure(error: str, log: list[str]) -> UserError:
    if log and " : FROM " in log[-1]:
        return UserError(
            f"cannot get the base image ({error.strip()}); name another with --base, or make one "
            "from Debian's packages with --bootstrap"
        )
    return UserError("\n".join(["the image's build failed:", *log, error.strip()]))
