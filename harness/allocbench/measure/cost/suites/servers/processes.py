"""What /proc says of a running workload: its processes, their CPU time and their sockets."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

_TCP_LISTEN = "0A"


def _stat(pid: int | str) -> list[str]:
    """Return the fields of /proc/PID/stat from the state on, or none if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return []


def descendants(root: int) -> list[int]:
    """Return the live processes below this one."""
    children = defaultdict(list)
    for entry in os.scandir("/proc"):
        fields = _stat(entry.name) if entry.name.isdecimal() else []
        # A zombie with more threads than itself has only lost its main thread.
        if fields and (fields[0] != "Z" or int(fields[17]) > 1):
            children[int(fields[1])].append(int(entry.name))
    found = children[root]
    for pid in found:
        found += children[pid]
    return found


def cpu_seconds(root: int) -> float:
    """Return the CPU time of all processes below this one, and of the children they reaped."""
    pids, total = descendants(root), 0.0
    for pid in pids:
        with suppress(OSError):  # the clock of clock_getcpuclockid(3), which counts nanoseconds
            total += time.clock_gettime((~pid << 3) | 2)
    ticks = sum(int(field) for pid in (root, *pids) for field in _stat(pid)[13:15])
    return total + ticks / os.sysconf("SC_CLK_TCK")


def _table(name: str) -> list[list[str]]:
    try:
        lines = Path("/proc/net", name).read_text(errors="replace").splitlines()
    except FileNotFoundError:  # no IPv6
        return []
    return [line.split() for line in lines[1:]]


def listeners(port: int) -> set[str]:
    """Return the sockets that listen on this TCP port, named as /proc/PID/fd names them."""
    rows = (row for name in ("tcp", "tcp6") for row in _table(name) if row[3] == _TCP_LISTEN)
    return {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{port:04X}")}


def open_files(pids: list[int]) -> set[str]:
    """Return what these processes have open, or raise PermissionError if one hides that."""
    found = set()
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(FileNotFoundError):
                    found.add(str(link.readlink()))
    return found


def split_cpus(wanted: int | None) -> tuple[list[int], list[int]]:
    """Return the CPUs for a server, which are half by default, and the others for its client.

    The threads of one core are neighbours in the order, so at most one core is shared.
    """

    def core(cpu: int) -> tuple[int, int]:
        with suppress(OSError, ValueError):
            path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
            return int(path.read_text().replace("-", ",").split(",")[0]), cpu
        return cpu, cpu

    cpus = sorted(os.sched_getaffinity(0), key=core)
    count = min(wanted or len(cpus) // 2, len(cpus) - 1)
    return (cpus[:count], cpus[count:]) if count else (cpus, cpus)
