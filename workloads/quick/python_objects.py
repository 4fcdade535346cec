"""Everyday Python object traffic: records are built, serialised, parsed, indexed and dropped.

Run as ``PYTHONMALLOC=malloc python python_objects.py SCALE``, so that every object comes from
the allocator under test. The printed checksum depends on SCALE alone.
"""

import json
import random
import sys
import zlib
from collections import defaultdict, deque

RECORDS_PER_BATCH = 160
KEPT_BATCHES = 40

Record = dict[str, int | str | list[str] | dict[str, float]]


def make_record(rng: random.Random, number: int) -> Record:
    return {
        "id": number,
        "title": " ".join(f"w{rng.getrandbits(10)}" for _ in range(2 + rng.getrandbits(3))),
        "tags": [f"tag-{rng.getrandbits(6)}" for _ in range(rng.getrandbits(3))],
        "scores": {f"s{i}": rng.getrandbits(16) / 8 for i in range(rng.getrandbits(2))},
    }


def index_titles(records: list[Record]) -> list[tuple[str, list[int]]]:
    positions: defaultdict[str, list[int]] = defaultdict(list)
    for position, record in enumerate(records):
        for word in str(record["title"]).upper().split():
            positions[word].append(position)
    return sorted(positions.items())


def run(scale: int) -> int:
    rng = random.Random(1)
    kept: deque[list[Record]] = deque(maxlen=KEPT_BATCHES)
    checksum = 0
    for _ in range(scale):
        records = [make_record(rng, number) for number in range(RECORDS_PER_BATCH)]
        parsed = json.loads(json.dumps(records))
        if parsed != records:
            sys.exit("records changed on their way through JSON")
        kept.append(parsed)
        older = kept[rng.getrandbits(16) % len(kept)]
        checksum = zlib.crc32(repr(index_titles(older)).encode(), checksum)
    return checksum


def main() -> int:
    if len(sys.argv) != 2 or not sys.argv[1].isdecimal() or int(sys.argv[1]) < 1:
        print(f"usage: {sys.argv[0]} SCALE (a whole number from 1)", file=sys.stderr)
        return 2
    print(f"python_objects checksum {run(int(sys.argv[1])):08x}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
