"""What the tests of Heap Server share."""

import re
import signal
import struct
from pathlib import Path

MODES = ["bitmap", "mprotect", "blocking", "nonblocking", "bulk", "prealloc", "protected"]
MIB = 1 << 20
PLAIN = {"padding_bytes": 0, "recycle_window": 1, "recycle_minimum": 1, "prealloc_below": 0}
EAGER = {"bulk_after": 0, "prealloc_after": 0}


def report_at_exit(h):
    """The kind and address that are reported once the program has returned from main."""
    stderr = re.sub(r"qemu: .*\n", "", h.finish())
    if not stderr:
        assert h.process.returncode == 0
        return None
    assert h.process.returncode == -signal.SIGABRT
    kind, address = re.fullmatch(r"allocbench: heapserver: (.*) at (0x\w+)\n", stderr).groups()
    return kind, int(address, 16)


def report_of(h, operation, *arguments):
    """The report that this call leads to, at once or by the time of exit."""
    stop = h.death(operation, *arguments)
    return (stop.kind, stop.address) if stop else report_at_exit(h)


def writable_ranges(h):
    rows = (line.split() for line in Path(f"/proc/{h.process.pid}/maps").read_text().splitlines())
    return [[int(end, 16) for end in row[0].split("-")] for row in rows if row[1] == "rw-p"]


def places_holding(h, wanted, page):
    """The addresses of the 64-bit words of the program's own memory for which wanted(word)."""
    found = []
    with Path(f"/proc/{h.process.pid}/mem").open("rb", buffering=0) as memory:
        for start, end in writable_ranges(h):
            for address in range(start, end, page):
                try:
                    memory.seek(address)
                    data = memory.read(page)
                except OSError:  # a guard
                    continue
                if any(data):
                    words = enumerate(struct.unpack(f"{page // 8}Q", data))
                    found += [address + 8 * i for i, word in words if wanted(word)]
    return found
