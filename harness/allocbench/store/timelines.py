"""A sample's timeline, kept packed: as lists, those of a large run would take gigabytes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec


@dataclass(frozen=True, slots=True, repr=False)
class Timeline(Sequence[list[float]]):
    """Reads as the stored list of [seconds, MiB] points. Each use unpacks it, so iterate."""

    _packed: bytes
    _length: int

    @staticmethod
    def of(points: list[list[float]]) -> "Timeline":
        return Timeline(msgspec.json.encode(points), len(points))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[list[float]]:
        return iter(msgspec.json.decode(self._packed, type=list[list[float]]))

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __repr__(self) -> str:
        return repr(list(self))
