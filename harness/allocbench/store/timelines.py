"""A sample's timeline, kept packed. As lists, the timelines of a large run would take gigabytes."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

_Point = tuple[float, float]  # seconds and MiB


class Timeline(Sequence[_Point]):
    """Every use unpacks all the points, so iterate over it rather than index it."""

    __slots__ = ("_length", "_packed")

    def __init__(self, points: Sequence[_Point]) -> None:
        self._packed, self._length = msgspec.json.encode(points), len(points)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[_Point]:
        return iter(msgspec.json.decode(self._packed, type=list[_Point]))

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)
