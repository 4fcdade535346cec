"""How much more memory this process and its children may use."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")
# For each version of cgroups: the controller's name, its files of limits, and the entries of
# memory.stat that the kernel cannot reclaim.
_VERSIONS = (
    ("", ("memory.max", "memory.high"), ("anon", "shmem")),
    ("memory", ("memory.limit_in_bytes",), ("total_rss", "total_shmem")),
)


def _number(text: str, name: str) -> int:
    found = re.search(rf"^{name}:?\s+(\d+)", text, re.MULTILINE)
    return int(found[1]) if found else 0


def _cgroup_rooms(membership: str, root: Path) -> Iterator[float]:
    """Any cgroup above ours may set the limit. In a container, the root may itself be ours."""
    for line in membership.splitlines():
        _, controllers, name = line.split(":", 2)
        for controller, limits, held in _VERSIONS:
            own = Path(name.lstrip("/"))
            for folder in (own, *own.parents) if controller in controllers.split(",") else ():
                for file in (root / controller / folder / limit for limit in limits):
                    with suppress(OSError, ValueError):  # absent, or "max"
                        stat = file.with_name("memory.stat").read_text()
                        yield (int(file.read_text()) - sum(_number(stat, n) for n in held)) / 2**20


def memory_mib() -> float:
    rooms = [_number(Path("/proc/meminfo").read_text(), "MemAvailable") / 1024]
    with suppress(FileNotFoundError):
        rooms += _cgroup_rooms(Path("/proc/self/cgroup").read_text(), _ROOT)
    # Slurm may enforce its limit by polling, without a cgroup.
    with suppress(KeyError):
        rooms.append(int(os.environ["SLURM_MEM_PER_NODE"]) or rooms[0])
    with suppress(KeyError):
        per_cpu, cpus = os.environ["SLURM_MEM_PER_CPU"], os.environ["SLURM_CPUS_ON_NODE"]
        rooms.append(int(per_cpu) * int(cpus) or rooms[0])
    return min(rooms)
