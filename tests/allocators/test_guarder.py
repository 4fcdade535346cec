"""Guarder's own mechanisms, each with its option on and off."""

import math
from collections import Counter

import pytest


def next_addresses(h, draws):
    """What the very next allocation can be: each child draws once from the same buffer."""
    seen = Counter()
    for _ in range(draws):
        with h.child():
            seen[h.malloc(40)] += 1
    return seen


@pytest.mark.parametrize("bits", [2, 5])
@pytest.mark.parametrize("drain", ["fresh", "lowest"])
@pytest.mark.many_forks
def test_every_draw_is_uniform_over_at_least_two_to_the_e_slots(heap, bits, drain):
    h = heap("guarder", entropy_bits=bits)
    # The buffer starts with 2^(E+1) slots, and is refilled only when it has fewer than 2^E.
    h.many(40, 1 if drain == "fresh" else 2**bits)
    seen = next_addresses(h, 25 * 2**bits)
    entropy = -sum(n / seen.total() * math.log2(n / seen.total()) for n in seen.values())
    assert len(seen) == (2 ** (bits + 1) - 1 if drain == "fresh" else 2**bits)
    assert entropy > math.log2(len(seen)) - 0.12


def test_default_is_nine_bits_and_zero_bits_is_a_fixed_order(heap):
    plain = {"overprovision": 0, "guard_percent": 0}
    blocks = heap("guarder", **plain).many(40, 500)
    assert 1000 * 64 < max(blocks) - min(blocks) < 1024 * 64
    blocks = heap("guarder", entropy_bits=0, **plain).many(40, 500)
    assert blocks == [blocks[0] + 64 * i for i in range(500)]


@pytest.mark.parametrize(
    ("options", "share"), [({}, 1 / 8), ({"overprovision": 2}, 1 / 2), ({"overprovision": 0}, 0)]
)
def test_over_provisioned_slots_are_never_used(heap, options, share):
    h = heap("guarder", entropy_bits=4, guard_percent=0, **options)
    blocks = h.many(40, 6000)
    for block in blocks:
        h.free(block)
    used = set(blocks) | set(h.many(40, 8000))
    early = [min(used) + 64 * i in used for i in range(5000)]
    assert early.count(False) / len(early) == pytest.approx(share, rel=0.15)


def test_freed_slots_enter_the_buffer_oldest_first(heap):
    h = heap("guarder", entropy_bits=3)
    blocks = h.many(40, 300)
    for block in blocks:
        h.free(block)
    position = {block: i for i, block in enumerate(blocks)}
    returned = [(step, position[b]) for step, b in enumerate(h.many(40, 200)) if b in position]
    assert len(returned) > 180
    assert all(freed_as <= step + 8 for step, freed_as in returned)


def test_guards_are_never_consecutive(heap, page):
    h = heap("guarder", guard_percent=90)
    blocks = h.many(page - 1, 300)
    pages = [h.readable(start) for start in range(min(blocks), max(blocks), page)]
    assert pages.count(0) > 300
    assert "00" not in "".join(map(str, pages))


def test_slots_stay_with_the_thread_that_frees_them_until_it_has_too_many(heap):
    h = heap("guarder")
    few, many = set(h.many(40, 200)), set(h.many(1000, 3000))
    with h.thread():
        for block in few | many:
            h.free(block)
        assert few & set(h.many(40, 2000))
    assert len(many & set(h.many(1000, 4000))) > 2000


def test_big_slots_give_their_pages_back(heap):
    def first_byte_after_free(size):
        h = heap("guarder")
        block = h.fill(h.malloc(size), 0x55, size)
        h.free(block)
        return h.peek(block)

    assert (first_byte_after_free(30_000), first_byte_after_free(100_000)) == (0x55, 0)
