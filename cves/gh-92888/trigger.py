"""Stores a word through a memoryview that the value's conversion has released."""

import contextlib
from collections.abc import Callable

import journal

SIZE = 120


def misuse(buffer: bytearray, reuse: Callable[[], None]) -> None:
    with memoryview(buffer) as whole:
        words = whole.cast("q")

    class Value:
        def __index__(self) -> int:
            words.release()
            del buffer[:1]  # with an offset into its buffer, the next resize cannot use realloc
            buffer.clear()
            reuse()
            return journal.STRAY

    with contextlib.suppress(ValueError):
        words[8] = Value()  # type: ignore[call-overload]


journal.attempt(SIZE, misuse)
