"""The places, other than this machine, where a plan can run."""

import shutil
from collections.abc import Iterator

from allocbench.cli.doctor import Finding, attempt
from allocbench.execute.executors.docker import engine, images


def _docker() -> str:
    with engine.reach() as reached:
        images.find(reached, None, reached.arch)
        version = reached.info["ServerVersion"]
        return f"{version} on {reached.arch}, with the image {images.default_name(reached.arch)}"


def findings() -> Iterator[Finding]:
    yield attempt("Docker", _docker)
    if sbatch := shutil.which("sbatch"):
        yield Finding("Slurm", "ok", sbatch)
    else:
        yield Finding("Slurm", "absent", "--executor slurm needs a cluster's login node")
