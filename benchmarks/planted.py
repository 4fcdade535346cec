"""Counts words for about half a second, and for EXTRA_PERCENT more if that variable is set."""

import os

ROUNDS = 500

words = [f"word{number * 7919 % 1009}" for number in range(4000)]
for _ in range(round(ROUNDS * (1 + float(os.environ.get("EXTRA_PERCENT", "0")) / 100))):
    counts: dict[str, int] = {}
    for word in words:
        counts[word.upper()] = counts.get(word, 0) + 1
print(len(counts))
