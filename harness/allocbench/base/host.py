"""Facts about this machine that bear on a measurement."""

import os
import platform
import re
import time
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

ARCHITECTURES = ("x86_64", "aarch64")
# A run can be resumed only on a host that agrees with the first one in all of these fields.
IDENTITY = ("name", "arch", "cpu", "cpus", "kernel", "libc", "page_size", "huge_pages")


class Host(Struct, frozen=True, kw_only=True):
    name: str
    arch: str
    cpu: str
    cpus: Annotated[int, Meta(ge=1, le=2**53)]
    memory_mib: int | None = None
    kernel: str
    system: str = ""
    libc: str
    page_size: int | None = None
    huge_pages: str = ""
    governor: str = ""
    max_map_count: str = ""
    load: Annotated[float, Meta(ge=0, le=1e50)] = 0

    @property
    def busy(self) -> bool:
        """Whether other work was likely to disturb a measurement."""
        return self.load > self.cpus / 2


def arch() -> str:
    return platform.machine()


def cpus() -> int:
    return len(os.sched_getaffinity(0))


def _first(pattern: str, path: str) -> str:
    try:
        found = re.search(pattern, Path(path).read_text(errors="replace"), re.MULTILINE)
    except OSError:
        return ""
    return found[1].strip() if found else ""


def _load() -> float:
    """Return the load average, or the most tasks that are running now if those are fewer.

    The average lags by a minute, so it still counts a build or an experiment that has just ended.
    """
    running = 0
    for _ in range(5):
        time.sleep(0.002)
        running = max(running, int(_first(r"(\d+)/", "/proc/loadavg") or 1) - 1)
    return min(round(os.getloadavg()[0], 2), running)


def describe() -> Host:
    return Host(
        name=platform.node(),
        arch=arch(),
        cpu=_first(r"^(?:model name|CPU part)\s*:(.*)", "/proc/cpuinfo"),
        cpus=cpus(),
        memory_mib=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20,
        kernel=platform.release(),
        system=_first(r'^PRETTY_NAME="?([^"\n]*)', "/etc/os-release"),
        libc=" ".join(platform.libc_ver()),
        page_size=os.sysconf("SC_PAGE_SIZE"),
        huge_pages=_first(r"\[(\w+)\]", "/sys/kernel/mm/transparent_hugepage/enabled"),
        governor=_first(r"(.+)", "/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
        max_map_count=_first(r"(\d+)", "/proc/sys/vm/max_map_count"),
        load=_load(),
    )
