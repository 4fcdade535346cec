"""The layout measures, on traces whose answer is known and on real allocators."""

import csv
import io
import math
import random

import pytest

from allocbench.measure.protect import addresses


def test_entropy_of_known_traces():
    chance, count = random.Random(1), 20_000
    heads = [region << 30 for region in range(4)]

    def bump():
        which = chance.randrange(4)
        heads[which] += 64
        return heads[which]

    ring = chance.sample(range(0, 6400, 64), 100)
    assert addresses.entropy([64 * i for i in range(count)], 48, reuses=False) == 0
    assert addresses.entropy([ring[i % 100] for i in range(count)], 48, reuses=True) == 0
    assert addresses.entropy([bump() for _ in range(count)], 48, False) == pytest.approx(
        2, abs=0.02
    )
    uniform = [64 * chance.randrange(512) for _ in range(count)]
    assert addresses.entropy(uniform, 48, reuses=True) == pytest.approx(9, abs=0.02)


def test_reuse_is_overlap_and_not_only_the_same_address():
    assert set(addresses.reuse_delays([1000 + 16 * (i % 2) for i in range(100)], 48)) == {1}
    assert set(addresses.reuse_delays([1000 + 64 * (i % 7) for i in range(100)], 48)) == {7}
    assert set(addresses.reuse_delays([64 * i for i in range(100)], 48)) == {math.inf}


def test_size_guesses():
    chance = random.Random(1)
    sizes = chance.choices([16, 32, 64, 128], k=8000)
    segregated = [(size << 30) + (2 * i + 1) * size for i, size in enumerate(sizes)]
    mixed = [16 * chance.randrange(1 << 20) for _ in sizes]
    for guess in (addresses.size_from_neighbours, addresses.size_from_alignment):
        assert guess(segregated, sizes) == 1
        assert guess(mixed, sizes) == pytest.approx(0.25, abs=0.03)


@pytest.mark.system
def test_measures_follow_the_options(protect, allocbench):
    # Guarder's buffer holds 2^(E+1) slots under churn. S2malloc adds the bits of its offset.
    expected_bits = {
        "glibc": 0,
        "freeguard": 2,
        "guarder:entropy_bits=4,guard_percent=0": 5,
        "guarder": 10,
        "s2malloc:entropy_bits=4": 4,
        "s2malloc": 8,
        "s2malloc:canary_bytes=0,random_layout=0": 9,
    }
    protect(expected_bits, ["layout"], "--sizes=48")
    text = allocbench("report", protect.folder, "--format=csv", "--data=layout").stdout
    found = {
        (row["measure"], row["allocator"]): float(row["value"])
        for row in csv.DictReader(io.StringIO(text))
    }
    for label, bits in expected_bits.items():
        assert found["entropy", label] == pytest.approx(bits, abs=0.1), label
    assert (found["reuse_delay", "glibc"], found["adjacency", "glibc"]) == (
        1,
        pytest.approx(1, 0.01),
    )
    assert found["reuse_delay", "s2malloc"] == pytest.approx(256 * math.log(2), rel=0.1)
    assert found["adjacency", "freeguard"] == pytest.approx(1 / 4, abs=0.02)
    assert found["guard_density", "freeguard"] == pytest.approx(0.1, abs=0.03)
    assert found["guard_density", "guarder:entropy_bits=4,guard_percent=0"] == 0
    apart = found["size_from_neighbours", "s2malloc:canary_bytes=0,random_layout=0"]
    assert found["size_from_neighbours", "s2malloc"] < 0.7 < 0.95 < apart
