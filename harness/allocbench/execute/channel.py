"""The conversation between an executor and a worker: one JSON object a line.

| The executor sends | The worker says |
|---|---|
| `question` (see target.py) | `reply` |
| `plan`, with the `history` of its samples | `building`..., then `reply`: its provenance |
| `jobs`, any number of times after `plan` | `started` and `finished`..., then `reply` |
| `ping` | `pong` |

`error` can take the place of any `reply`. A link can fail without either end being told, so each
gives up on the other after a silence.
"""

import json
from typing import Any

from allocbench.store import records

PING_SECONDS = 15
PATIENCE_SECONDS = 180


def encode(**message: Any) -> bytes:
    return records.dumps(message).encode() + b"\n"


class Lines:
    """Messages from a stream that arrives in pieces of any size."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> list[dict[str, Any]]:
        self._pending += data
        if b"\n" not in data:
            return []
        *whole, self._pending = self._pending.split(b"\n")
        return [json.loads(line) for line in whole]
