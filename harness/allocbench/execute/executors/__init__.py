"""Executors carry a plan out on this machine, in a container, or on a cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING

from allocbench.base.errors import unknown

if TYPE_CHECKING:
    from allocbench.execute.executors.protocol import Executor

NAMES = ("docker", "local", "slurm")


def find(name: str) -> Executor:
    """Each executor is imported only when it is used, because Docker's client is slow to load."""
    if name == "docker":
        from allocbench.execute.executors import docker

        return docker
    if name == "local":
        from allocbench.execute.executors import local

        return local
    if name == "slurm":
        from allocbench.execute.executors import slurm

        return slurm
    raise unknown("executor", name, NAMES)
