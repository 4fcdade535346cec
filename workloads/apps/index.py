"""Indexes a text's words, takes the index through JSON and back, and prints a digest of it."""

import json
import re
import sys
import zlib
from collections import defaultdict
from pathlib import Path


def main() -> None:
    index = defaultdict(list)
    for number, line in enumerate(Path(sys.argv[1]).read_text().splitlines()):
        for word in re.finditer(r"\w+", line):
            index[word[0]].append({"line": number, "context": line[word.start() :][:24]})
    restored = json.loads(json.dumps(index))
    digest = 0
    for name, places in sorted(restored.items()):
        contexts = sorted({place["context"].title() for place in places})
        digest = zlib.crc32(f"{name}:{'|'.join(contexts)}".encode(), digest)
    print(len(restored), digest)


if __name__ == "__main__":
    main()
