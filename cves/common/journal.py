"""The journal (workloads/probes/journal.h) and the victims, for triggers written in Python."""

import os
import sys
from collections.abc import Callable

_REACHED, _MISSED = 0, 12  # offsets in the journal
_MARKER = 0x92
STRAY = 0x41


def _record(offset: int) -> None:
    if descriptor := os.environ.get("ALLOCBENCH_JOURNAL"):
        os.pwrite(int(descriptor), b"\1", offset)


def attempt(size: int, misuse: Callable[[bytearray, Callable[[], None]], None]) -> None:
    """Calls misuse(buffer, reuse) once a round. It must free the buffer, call `reuse`, which
    allocates the victims, and then write to the buffer. Arguments: SPRAY ROUNDS."""
    spray, rounds = map(int, sys.argv[1:3])
    pattern = bytes([_MARKER]) * size
    victims: list[bytearray] = []

    def reuse() -> None:
        victims.extend(bytearray(pattern) for _ in range(spray))
        _record(_REACHED)

    for _ in range(rounds):
        misuse(bytearray(size), reuse)
        if any(victim != pattern for victim in victims):
            _record(_MISSED)
            break
        victims.clear()
    # The program goes on, which gives an allocator that checks free memory its chances.
    for _ in range(20_000):
        bytearray(size)
