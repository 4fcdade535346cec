"""Guarder's own mechanisms, each with its option on and off."""

import math
from collections import Counter
from pathlib import Path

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
    h = heap("guarder", guard_percent=90, unmap_big=0)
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
    def left_after_free(size, **options):
        h = heap("guarder", **options)
        block = h.fill(h.malloc(size), 0x55, size)
        h.free(block)
        return {h.peek(block), h.peek(block + size - 1)} if h.readable(block) else "unmapped"

    assert left_after_free(30_000) == {0x55}
    assert left_after_free(65_535) == "unmapped"
    assert left_after_free(65_535, preset="paper") == {0}


@pytest.mark.native
def test_big_slots_are_mapped_only_while_they_are_live(heap):
    def mapped_after_churn(**options):
        h = heap("guarder", **options)
        h.malloc(40)
        before = h.writable_bytes()
        h.churn(300_000, 2000)
        return h.writable_bytes() - before

    assert mapped_after_churn() < 4 << 20
    assert mapped_after_churn(unmap_big=0) > 512 << 20


@pytest.mark.native
def test_scattered_big_slots_leave_the_program_its_mappings(heap):
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    if limit > 100_000:
        pytest.skip("vm.max_map_count is too high to come near")
    h = heap("guarder", entropy_bits=2, overprovision=2, guard_percent=30)
    blocks = sorted(h.many(40_000, limit // 4))
    mappings = Path(f"/proc/{h.process.pid}/maps").read_text().count("\n")
    # Where guards need mprotect, they have a budget of their own.
    assert limit // 8 < mappings < limit * 0.7
    # The last slots are joined into one mapping, and still have their guards.
    guarded = [not h.readable(block + 65536) for block in blocks[-2000:]]
    assert sum(guarded) / len(guarded) == pytest.approx(0.3, abs=0.06)
    for block in blocks[-2000::2]:
        h.free(block)
    assert h.report("free", blocks[-2000]) == "double free"


@pytest.mark.native
def test_the_originals_ring_touches_eight_bytes_at_every_free(heap):
    def growth(**options):
        h = heap("guarder", **options)
        h.churn(40, 10_000)
        before = h.resident_bytes()
        h.churn(40, 1_000_000)
        return h.resident_bytes() - before

    assert growth() < 100_000
    assert growth(preset="paper") == pytest.approx(8_000_000, abs=2 << 20)


@pytest.mark.native
def test_ring_is_first_in_first_out_across_its_wrap_and_drops_what_overflows(heap):
    # The ring for slots of 512 KiB has 1,024 entries.
    h = heap("guarder", free_buffer="ring", entropy_bits=0, overprovision=0)
    h.churn(300_000, 700)
    blocks = h.many(300_000, 1100)
    for block in blocks:
        h.free(block)
    again = h.many(300_000, 1100)
    assert [block for block in again if block in set(blocks)] == blocks[:1024]


def test_the_s2malloc_paper_ran_it_with_eight_bits_and_no_over_provisioning(heap):
    blocks = heap("guarder", preset="s2malloc_paper", guard_percent=0).many(40, 250)
    assert 490 * 64 < max(blocks) - min(blocks) < 512 * 64
