"""Installs old releases from conda-forge into the cache, where nothing else will run them."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from allocbench.base import paths

# Builds are pinned, and their names and faulty instructions differ between architectures.
ARCH = "x86_64"
_CLIENTS = ("micromamba", "mamba", "conda")
_SECONDS = 1800


class Unavailable(Exception):
    """The release cannot be had. The message says why."""


def client() -> str:
    for name in _CLIENTS:
        if path := shutil.which(name):
            return path
    raise Unavailable("its release comes from conda-forge, which needs micromamba, mamba or conda")


def prefix(packages: list[str]) -> Path:
    key = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:12]
    return paths.cache() / "releases" / f"{'-'.join(packages[0].split('=')[:2])}-{key}"


def is_installed(packages: list[str]) -> bool:
    return (prefix(packages) / ".complete").exists()


def install(packages: list[str]) -> None:
    """Install a release. An environment cannot be moved, so a marker file shows it is whole."""
    folder = prefix(packages)
    command = [client(), "create", "--yes", "--quiet", "--prefix", str(folder)]
    command += ["--override-channels", "--channel", "conda-forge", *packages]
    private = {
        "CONDA_PKGS_DIRS": str(folder.parent / "downloads"),
        "MAMBA_ROOT_PREFIX": str(folder.parent / "client"),
        "CONDA_REGISTER_ENVS": "false",
        "MAMBA_REGISTER_ENVS": "false",
    }
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_installed(packages):
            return
        shutil.rmtree(folder, ignore_errors=True)
        try:
            done = subprocess.run(
                command,
                env=os.environ | private,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise Unavailable(f"installing {packages[0]} took too long") from None
        if done.returncode != 0:
            said = " ".join((done.stderr.strip() or done.stdout).split())[-300:]
            raise Unavailable(f"{Path(command[0]).name} could not install {packages[0]}: {said}")
        (folder / ".complete").touch()
