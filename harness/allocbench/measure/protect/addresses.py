"""What a sequence of heap addresses gives away. docs/protection.md defines each measure."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

_STREAMS = 8
_KNOWN_PER_SIZE = 4


def _bits(symbols: Iterable[Hashable]) -> float:
    """Return Shannon's entropy, with Miller and Madow's correction for unseen symbols."""
    counts = Counter(symbols)
    total = counts.total()
    plain = math.fsum(n * math.log2(total / n) for n in counts.values()) / total
    return plain + (len(counts) - 1) / (2 * total * math.log(2))


def _ages(trace: Sequence[int]) -> Iterator[Hashable]:
    """Describe each address by how long ago it was last returned. In a queue that is constant."""
    last: dict[int, int] = {}
    for index, address in enumerate(trace):
        yield index - last[address] if address in last else ("new", address)
        last[address] = index


def _streams(trace: Sequence[int], size: int) -> Iterator[Hashable]:
    """Describe each address as a step from the end of one of a few recent ascending runs.

    An allocator with several bump pointers has few distinct steps in this description.
    """
    heads: list[int] = []
    reach = 4 * size + (64 << 10)
    for address in trace:
        steps = [(address - head, rank) for rank, head in enumerate(heads) if head < address]
        step, rank = min(steps, default=(reach, 0))
        if step < reach:
            yield rank, step
            del heads[rank]
        else:
            yield address
        heads = [address, *heads[: _STREAMS - 1]]


def entropy(trace: Sequence[int], size: int, reuses: bool) -> float:
    """Return the bits needed to predict the next address, by the shortest of a few descriptions.

    Each description can be decoded, so each is an upper bound on what an observer does not know.
    The first tenth is left out, while buffers and quarantines fill.
    """
    steps = (after - before for before, after in itertools.pairwise(trace))
    descriptions = [trace, steps, _ages(trace) if reuses else _streams(trace, size)]
    return min(_bits(itertools.islice(symbols, len(trace) // 10, None)) for symbols in descriptions)


def reuse_delays(trace: Sequence[int], size: int) -> list[float]:
    """Return, for each block, how many allocations passed before another one overlapped it.

    Each block of the trace was freed before the next was allocated. Only the second quarter is
    followed, so each block has half the trace in which to come back. Infinity means that it did
    not.
    """
    upcoming: dict[int, dict[int, int]] = defaultdict(dict)  # by address // size, then address
    delays = []
    for index in range(len(trace) - 1, len(trace) // 4 - 1, -1):
        address = trace[index]
        bucket = address // size
        if index < len(trace) // 2:
            near = (pair for b in (bucket - 1, bucket, bucket + 1) for pair in upcoming[b].items())
            later = (when for other, when in near if abs(other - address) < size)
            delays.append(min(later, default=math.inf) - index)
        upcoming[bucket][address] = index
    return delays


def adjacency(trace: Sequence[int], size: int) -> float:
    """Return how often consecutive blocks are too close for a third to fit between them."""
    pairs = list(itertools.pairwise(trace))
    return sum(abs(after - before) - size < size + 32 for before, after in pairs) / len(pairs)


def size_from_neighbours(trace: Sequence[int], sizes: Sequence[int]) -> float:
    """Return how often a block has the size of the nearest of a few blocks of known size."""
    blocks = list(zip(trace, sizes, strict=True))
    known = []
    for size in set(sizes):
        alike = [block for block in blocks if block[1] == size]
        known += alike[:: math.ceil(len(alike) / _KNOWN_PER_SIZE)]
    known.sort()
    right = -len(known)  # each of these is its own nearest
    for address, size in blocks:
        place = bisect.bisect(known, (address, 0))
        nearby = known[max(place - 1, 0) : place + 1]
        right += min((abs(other - address), guess) for other, guess in nearby)[1] == size
    return right / (len(blocks) - len(known))


def size_from_alignment(trace: Sequence[int], sizes: Sequence[int]) -> float:
    """Return how often the trailing zeros of an address give its block's size away.

    The guesses are learnt on the first half of the trace, and tried on the second.
    """
    pairs = [(address & -address, size) for address, size in zip(trace, sizes, strict=True)]
    half = len(pairs) // 2
    guesses = dict(pair for pair, _ in reversed(Counter(pairs[:half]).most_common()))
    right = sum(guesses.get(alignment) == size for alignment, size in pairs[half:])
    return right / (len(pairs) - half)
