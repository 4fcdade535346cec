"""A heap that meets a mapping of the program's steps over it, and keeps its protection."""

import signal
import subprocess
import sys

import pytest

SCRIPT = """
from ctypes import CDLL, c_void_p, memset, string_at
libc = CDLL(None)
libc.malloc.restype = libc.mmap.restype = c_void_p
first = libc.malloc(3000)
wanted = first & ~0xFFFF
while libc.mmap(c_void_p(wanted), 65536, 3, 0x22, -1, 0) != wanted:
    wanted += 1 << 20
memset(wanted, 7, 65536)
for _ in range(2):
    blocks = [libc.malloc(3000) for _ in range(20_000)]
    # A block that had fallen back to a mapping of its own would be terabytes away.
    assert all(abs(block - first) < 1 << 34 for block in blocks)
    assert max(blocks) > wanted
    for block in blocks:
        memset(block, 1, 3000)
    for block in blocks:
        libc.free(c_void_p(block))
    libc.malloc_trim(0)
assert set(string_at(wanted, 65536)) == {7}
print(hex(wanted), flush=True)
libc.free(c_void_p(wanted))
"""


@pytest.mark.parametrize("name", ["freeguard", "guarder", "s2malloc", "heapserver"])
def test_heap_steps_over_a_mapping_of_the_programs(library, name):
    # guarder's big slots are left out, or the mapping might land on one that is not live.
    env = {"LD_PRELOAD": str(library(name)), "GUARDER_UNMAP_BIG": "0"}
    command = [sys.executable, "-Sc", SCRIPT]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.stderr == f"allocbench: {name}: invalid free at {done.stdout}"
    assert done.returncode == -signal.SIGABRT
