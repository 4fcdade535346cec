"""Measures the writable memory that each allocator maps for a pool of threads under `ulimit -d`.

    python benchmarks/committed.py [--threads 16] [-a ALLOC]...

Strict overcommit charges for the same mappings, but only root can switch it on.
"""

import re
import resource
import subprocess
import sys
import threading
from pathlib import Path

import click

_ALLOCATORS = ("freeguard", "guarder", "s2malloc", "heapserver", "dangzero", "metalloc", "rampart")
_SIZES = range(0, 70_001, 1000)
_LIMIT = 1 << 40  # it is never reached, but any limit makes the allocators map less far ahead


def _hold(threads: int) -> None:
    """Print this process's private writable KiB while every thread holds a block of each size."""

    def report() -> None:
        click.echo(re.findall(r"VmData:\s+(\d+)", Path("/proc/self/status").read_text())[0])

    meeting = threading.Barrier(threads, report)

    def work() -> None:
        blocks = [bytearray(size) for size in _SIZES]
        meeting.wait()
        blocks.clear()

    for _ in range(threads):
        threading.Thread(target=work).start()


def _mapped_mib(allocator: str, threads: int) -> float:
    command = [sys.executable, "-m", "allocbench", "exec", "-a", allocator, "--"]
    command += [sys.executable, __file__, "--hold", "--threads", str(threads)]
    return int(subprocess.check_output(command, timeout=600)) / 1024


@click.command()
@click.option("--threads", type=click.IntRange(1), default=16)
@click.option("-a", "--allocator", "allocators", multiple=True, default=_ALLOCATORS)
@click.option("--hold", is_flag=True, hidden=True)
def main(threads: int, allocators: tuple[str, ...], hold: bool) -> None:
    if hold:
        _hold(threads)
        return
    resource.setrlimit(resource.RLIMIT_DATA, (_LIMIT, _LIMIT))
    baseline = _mapped_mib("glibc", threads)
    click.echo(f"glibc: {baseline:,.0f} MiB")
    for allocator in allocators:
        click.echo(f"{allocator}: {_mapped_mib(allocator, threads) - baseline:+,.0f} MiB")


if __name__ == "__main__":
    main()
