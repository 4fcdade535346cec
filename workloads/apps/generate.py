"""Writes a benchmark's input, the same every time: generate.py KIND SCALE FILE."""

import itertools
import json
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

RANDOM = random.Random(1)
TABLE = "CREATE TABLE rows (key TEXT PRIMARY KEY, size INTEGER, value TEXT)"


def key(rows: int) -> str:
    return f"{int(RANDOM.random() * rows):016}"


def value() -> str:
    return RANDOM.randbytes(20 + int(RANDOM.random() * 60)).hex()


def sqlite_write(scale: int) -> Iterator[str]:
    rows = 5000 * scale
    yield f"{TABLE}; CREATE INDEX by_size ON rows (size); BEGIN;"
    for number in range(rows):
        text = value()
        yield f"REPLACE INTO rows VALUES ('{key(rows)}', {len(text)}, '{text}');"
        if number % 10 == 0:
            yield f"DELETE FROM rows WHERE key = '{key(rows)}';"
        if number % 1000 == 0:
            yield "COMMIT; BEGIN;"
    yield "COMMIT; SELECT count(*), sum(size), sum(unicode(value)), max(value) FROM rows;"
    yield "PRAGMA integrity_check;"


def sqlite_read(scale: int) -> Iterator[str]:
    import sqlite3  # some builds of Python lack it, and only this input needs it

    rows = 3000 * scale
    database = sqlite3.connect("rows.db")
    database.execute("PRAGMA synchronous = OFF")
    database.execute(TABLE)
    records = ((f"{number:016}", number % 100, value()) for number in range(rows))
    database.executemany("INSERT INTO rows VALUES (?, ?, ?)", records)
    database.commit()
    database.close()
    yield "BEGIN;"
    for number in range(rows):
        yield f"SELECT substr(value, 1, 8) FROM rows WHERE key = '{key(rows)}';"
        if number % 10 == 0:
            nearby = f"SELECT value FROM rows WHERE key >= '{key(rows)}' LIMIT 20"
            yield f"SELECT length(group_concat(value)) FROM ({nearby});"


def cxx(scale: int) -> Iterator[str]:
    yield "#include <map>\n#include <vector>"
    for number in range((scale + 3) // 4):
        yield f"""
struct Item{number} {{ long weight; std::vector<int> parts; }};
long total{number}(const std::vector<Item{number}> &items) {{
    std::map<long, std::vector<Item{number}>> groups;
    for (const auto &item : items)
        groups[item.weight % {number + 2}].push_back(item);
    long total = 0;
    for (const auto &[rest, group] : groups)
        total += rest * static_cast<long>(group.size());
    return total;
}}"""


def text(scale: int) -> Iterator[str]:
    """Lines of made-up words, whose frequencies follow Zipf's law as those of real ones do."""
    letters = "etaoinshrdlucmfwyp"
    words = ["".join(RANDOM.choices(letters, k=2 + number % 9)) for number in range(5000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    for number in range(1200 * scale):
        yield " ".join(RANDOM.choices(words, cum_weights=weights, k=4 + number % 16))


def bulk(scale: int) -> Iterator[str]:
    lines = list(text(4))
    yield from RANDOM.choices(lines, k=8000 * scale)


def graphs(scale: int) -> Iterator[str]:
    """One graph to a line. Past scale 6 there are more graphs and no larger ones."""
    count = 10_000 * min(scale, 6)
    names = [f"node-{number}" for number in range(count)]
    tags = [f"tag-{number}" for number in range(500)]
    nodes = [
        {
            "name": name,
            "rank": 1000 + number % 997,
            "about": {"text": value(), "tags": RANDOM.choices(tags, k=1 + number % 4)},
            "links": RANDOM.choices(names, k=1 + number % 5),
        }
        for number, name in enumerate(names)
    ]
    for _ in range((scale + 5) // 6):
        RANDOM.shuffle(nodes)
        yield json.dumps(nodes)


KINDS: dict[str, Callable[[int], Iterator[str]]] = {
    "sqlite-write": sqlite_write,
    "sqlite-read": sqlite_read,
    "cxx": cxx,
    "long-cxx": lambda scale: cxx(10 * scale),
    "text": text,
    "graphs": graphs,
    "bulk": bulk,
}

if __name__ == "__main__":
    kind, scale, name = sys.argv[1:]
    with Path(name).open("w") as file:
        file.writelines(f"{line}\n" for line in KINDS[kind](int(scale)))
