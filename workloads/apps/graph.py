"""Loads each line's graph from JSON, links its nodes, ranks them, and prints a digest."""

import json
import sys
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

Node = dict[str, Any]
ROUNDS = 3


def link(nodes: list[Node]) -> None:
    by_name = {node["name"]: node for node in nodes}
    for node in nodes:
        node["links"] = [by_name[name] for name in node["links"]]


def spread_rank(nodes: list[Node]) -> None:
    shares = [node["rank"] // len(node["links"]) for node in nodes]
    for node, share in zip(nodes, shares, strict=True):
        for target in node["links"]:
            target["rank"] += share


def digest(nodes: list[Node]) -> int:
    weights: Counter[str] = Counter()
    for node in nodes:
        for tag in node["about"]["tags"]:
            weights[tag] += node["rank"]
    return zlib.crc32(json.dumps(weights.most_common()).encode())


def main() -> None:
    with Path(sys.argv[1]).open() as lines:
        for line in lines:
            nodes = json.loads(line)
            link(nodes)
            for _ in range(ROUNDS):
                spread_rank(nodes)
            print(len(nodes), digest(nodes))


if __name__ == "__main__":
    main()
