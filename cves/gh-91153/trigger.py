"""Stores one byte in a bytearray that the value's conversion has emptied."""

import contextlib
from collections.abc import Callable

import journal

SIZE = 600


def misuse(buffer: bytearray, reuse: Callable[[], None]) -> None:
    class Value:
        def __index__(self) -> int:
            del buffer[:1]  # with an offset into its buffer, the next resize cannot use realloc
            buffer.clear()
            reuse()
            return journal.STRAY

    with contextlib.suppress(IndexError):
        buffer[SIZE // 2] = Value()


journal.attempt(SIZE, misuse)
