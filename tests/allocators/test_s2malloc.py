"""S2malloc's mechanisms, each with its option on and off."""

import itertools
from collections import Counter

import pytest

# Slots in address order, each with its block at its start.
PLAIN = {"entropy_bits": 0, "random_offset": 0, "guard_percent": 0}


def slot_size(h, size):
    first, second = h.many(size, 2)
    return second - first


def test_there_are_92_size_classes(heap):
    classes = [*range(16, 1025, 16), *range(1536, 8193, 512), *range(12288, 65537, 4096)]
    assert len(classes) == 92
    for sizes in (classes, [1] + [size + 1 for size in classes[:-1]]):
        h = heap("s2malloc", reserve_percent=0, canary_bytes=0, **PLAIN)
        assert [slot_size(h, size) for size in sizes] == classes


@pytest.mark.parametrize(
    ("size", "options", "slot"),
    [
        (12, {}, 16),
        (16, {}, 32),
        (48, {}, 64),
        (49, {}, 80),
        (49152, {}, 65536),
        (48, {"reserve_percent": 50}, 96),
        (47, {"reserve_percent": 0}, 48),
        (48, {"reserve_percent": 0}, 64),
    ],
)
def test_slot_keeps_its_reserve(heap, size, options, slot):
    assert slot_size(heap("s2malloc", **PLAIN, **options), size) == slot


@pytest.mark.parametrize(
    ("size", "slot", "options", "offsets"),
    [
        (47, 64, {}, [0, 16]),
        (48, 64, {}, [0]),
        (48, 64, {"canary_bytes": 0}, [0, 16]),
        (181, 256, {}, [0, 16, 32, 48, 64]),
        (181, 256, {"canary_bytes": 12}, [0, 16, 32, 48]),
        (1160, 2048, {}, list(range(0, 881, 16))),
        (181, 256, {"random_offset": 0}, [0]),
    ],
)
def test_offset_is_uniform_over_all_the_slack(heap, size, slot, options, offsets):
    blocks = heap("s2malloc", guard_percent=0, **options).many(size, 150 * len(offsets))
    seen = Counter(block % slot for block in blocks)
    assert sorted(seen) == offsets
    assert min(seen.values()) > 100


@pytest.mark.parametrize("bits", [0, 4, None])
def test_slot_is_drawn_from_r_candidates(heap, bits):
    h = heap("s2malloc", **({} if bits is None else {"entropy_bits": bits}))
    slots = set()
    for _ in range(6000):
        block = h.malloc(48)
        slots.add(block)
        h.free(block)
    # The r candidates, and the slot that was freed last.
    assert len(slots) == 2 ** (8 if bits is None else bits) + 1


def test_sub_bags_of_different_sizes_interleave(heap):
    def runs(**options):
        h = heap("s2malloc", **PLAIN, **options)
        sizes = {h.malloc(size): size for _ in range(1024) for size in (24, 90)}
        return [len(list(run)) for _, run in itertools.groupby(sorted(sizes), sizes.get)]

    assert runs() == [256] * 8
    assert runs(random_layout=0) == [1024] * 2


@pytest.mark.parametrize("method", ["auto", "mprotect"])
@pytest.mark.parametrize(
    ("percent", "low", "high"), [(0, 0, 0), (None, 0.05, 0.16), (60, 0.5, 0.7)]
)
def test_share_of_sub_bags_with_a_guard(heap, page, method, percent, low, high):
    options = {} if percent is None else {"guard_percent": percent}
    h = heap("s2malloc", guard_method=method, **options)
    blocks = h.many(70, 256 * 200)  # 96-byte slots, some of which straddle pages
    guards = {
        start for start in range(min(blocks) & -page, max(blocks), page) if not h.readable(start)
    }
    sub_bags = 200 + len(guards) * min(1, page / (256 * 96))  # more make up for the guarded slots
    assert low <= len(guards) / sub_bags <= high
    assert not guards & {edge & -page for block in blocks for edge in (block, block + 70)}


@pytest.mark.parametrize("size", [0, 1, 16, 47, 48, 1000, 5000, 49152])
def test_heap_canary_directly_follows_the_request(heap, size):
    def overflow(offset, **options):
        h = heap("s2malloc", **options)
        block = h.malloc(size)
        assert h.usable_size(block) == size
        h.flip(block + size + offset)
        return h.report("free", block)

    assert overflow(0) == overflow(11, canary_bytes=12) == "heap overflow"
    assert overflow(0, canary_bytes=0) is None


def test_heap_canary_depends_on_the_address(heap):
    def canaries(**options):
        h = heap("s2malloc", canary_bytes=8, **options)
        return {block: h.read(block + 40, 8) for block in h.many(40, 50)}

    assert len(set(canaries().values())) == 50
    assert canaries() == canaries(aes="portable")
    assert len(set(canaries(canary="constant").values())) == 1


def test_canary_is_not_what_an_unset_key_would_give(heap, cmac):
    h = heap("s2malloc", canary_bytes=16)
    place = h.malloc(40) + 40
    message = place.to_bytes(8, "little") + (1).to_bytes(8, "little")
    assert h.read(place, 16).hex() != cmac("auto", bytes(16).hex(), message.hex())[1]


def mallocs_until_report(h, size, limit):
    for count in range(1, limit + 1):
        stop = h.death("churn", size, 1)
        if stop:
            assert stop.kind == "write after free"
            return count
    return None


@pytest.mark.parametrize("size", [10, 47, 500, 2600])
@pytest.mark.parametrize("where", [0, 0.5, 1])
def test_small_free_slot_is_zeroed_and_checked_whole(heap, size, where):
    def write_after_free(**options):
        h = heap("s2malloc", **options)
        block = h.fill(h.malloc(size), 0x55, size)
        h.free(block)
        zeroed = not any(h.read(block, size))
        h.fill(block + int(where * (size - 1)), 1, 1)
        return zeroed, mallocs_until_report(h, size, 3000) is not None

    assert write_after_free() == (True, True)
    assert write_after_free(free_canary_bytes=0) == (False, False)


def canary_in_freed_slot(h, size, slot):
    """Frees a block that fills its slot, and returns the addresses of the bytes that changed."""
    block = h.fill(h.malloc(size), 0x55, slot)
    h.free(block)
    return block, [block + i for i, byte in enumerate(h.read(block, slot)) if byte != 0x55]


@pytest.mark.parametrize("length", [4, 8, 12])
@pytest.mark.parametrize(
    ("size", "slot", "options"), [(3072, 4096, {}), (48, 64, {"zero_below": 0})]
)
def test_free_slot_above_the_threshold_gets_a_keyed_canary(heap, size, slot, options, length):
    options = {"random_offset": 0, "canary_bytes": 0, "free_canary_bytes": length, **options}
    h = heap("s2malloc", **options)
    found = [canary_in_freed_slot(h, size, slot) for _ in range(6)]
    assert max(changed[-1] - changed[0] + 1 for _, changed in found) == length
    assert len({changed[0] - block for block, changed in found}) > 3
    assert len({h.read(changed[0], length) for _, changed in found}) == 6

    block, changed = canary_in_freed_slot(h, size, slot)
    h.flip(block if changed[0] > block + 1 else block + slot - 1)
    assert mallocs_until_report(h, size, 3000) is None
    h.flip(canary_in_freed_slot(h, size, slot)[1][-1])
    assert mallocs_until_report(h, size, 3000) is not None


@pytest.mark.parametrize("size", [48, 6000])
def test_slot_that_was_never_used_is_checked_too(heap, size):
    h = heap("s2malloc", **PLAIN)
    h.flip(h.malloc(size) + {48: 64, 6000: 8192}[size])
    assert h.report("malloc", size) == "write after free"


@pytest.mark.parametrize(
    ("options", "checked"),
    [({"nearby": 0}, 1), ({}, 5), ({"nearby": 4}, 9), ({"check_on_free": 1}, 10)],
)
@pytest.mark.many_forks
def test_detection_time_follows_the_number_of_slots_checked(heap, options, checked):
    waits = []
    for seed in range(1, 201):
        h = heap("s2malloc", seed=seed, entropy_bits=6, **options)
        block = h.malloc(48)
        h.free(block)
        h.malloc(48)  # brings the freed slot back among the candidates
        h.flip(block)
        waits.append(mallocs_until_report(h, 48, 3000))
    assert sum(waits) / len(waits) == pytest.approx(64 / checked, rel=0.22)


def test_slots_return_to_the_thread_that_owns_them(heap):
    h = heap("s2malloc")
    blocks = set(h.many(48, 1000))
    with h.thread():
        for block in blocks:
            h.free(block)
        assert not blocks & set(h.many(48, 1000))
    assert blocks <= set(h.many(48, 5000))


@pytest.mark.parametrize(("size", "slot"), [(1, 16), (40, 64), (181, 256), (5000, 7168)])
def test_papers_heap_canary_follows_the_slots_capacity(heap, size, slot):
    capacity = slot * 3 // 4
    h = heap("s2malloc", preset="paper")
    first, second = h.many(size, 2)
    assert h.usable_size(first) == capacity
    h.fill(first, 0x55, capacity)
    h.flip(second + capacity)
    assert (h.report("free", first), h.report("free", second)) == (None, "heap overflow")


def test_papers_offsets_come_from_the_reserved_quarter(heap):
    blocks = heap("s2malloc", preset="paper", guard_percent=0).many(181, 400)
    assert {block % 256 for block in blocks} == {0, 16, 32, 48}


def test_realloc_grows_in_place_and_takes_the_canary_along(heap):
    h = heap("s2malloc", random_offset=0, canary_bytes=8)
    block = h.malloc(181)  # in a slot of 256 bytes
    assert h.realloc(block, 248) == block
    assert (h.usable_size(block), h.read(block + 181, 8)) == (248, bytes(8))
    assert h.realloc(block, 120) == block
    h.flip(block + 120)
    assert h.report("realloc", block, 130) == "heap overflow"


@pytest.mark.native
def test_block_that_grows_in_small_steps_seldom_moves(heap):
    def moves(**options):
        h = heap("s2malloc", **options)
        places = [0]
        for size in range(64, 49152, 64):
            places.append(h.realloc(places[-1], size))
        return sum(old != new for old, new in itertools.pairwise(places))

    assert moves() < 18
    assert moves(preset="paper") == 767


@pytest.mark.parametrize(("size", "options"), [(256, {}), (90, {}), (180, {"preset": "paper"})])
def test_realloc_moves_a_block_that_no_longer_suits_its_slot(heap, size, options):
    h = heap("s2malloc", random_offset=0, **options)
    block = h.fill(h.malloc(181), 0x55, 181)
    moved = h.realloc(block, size)
    assert moved != block
    assert h.read(moved, 90) == b"\x55" * 90


@pytest.mark.native
def test_large_free_slot_is_released_and_checked_whole(heap):
    def write_after_free(**options):
        h = heap("s2malloc", entropy_bits=2, **options)
        block = h.fill(h.malloc(40_000), 0x55, 40_000)
        before = h.resident_bytes()
        h.free(block)
        released = before - h.resident_bytes() > 20_000 or h.peek(block + 20_000) == 0
        h.flip(block + 20_000)
        return released, mallocs_until_report(h, 40_000, 100) is not None

    assert write_after_free() == (True, True)
    assert write_after_free(release_from=65537) == (False, False)


def test_paper_checks_the_whole_of_a_slot_that_was_never_used(heap):
    def report(**options):
        h = heap("s2malloc", **PLAIN, **options)
        h.flip(h.malloc(6000) + 8192 + 5000)
        return h.report("malloc", 6000)

    assert (report(), report(preset="paper")) == (None, "write after free")


@pytest.mark.parametrize("size", [48, 2000, 6000])
@pytest.mark.parametrize("written", ["before", "after"])
def test_trim_does_not_hide_a_write_after_free(heap, size, written):
    h = heap("s2malloc", entropy_bits=4, random_offset=0)
    blocks = h.many(size, 600)
    victim = blocks.pop(300)
    for block in [*blocks, victim]:
        h.free(block)
    if written == "after":
        h.trim()
    # A keyed canary may be anywhere in its slot, of 8 KiB, but zeros are checked everywhere.
    h.fill(victim, 0x55, 8192 if (size, written) == (6000, "before") else 1)
    h.trim()
    assert mallocs_until_report(h, size, 1000) is not None


@pytest.mark.native
def test_sub_bag_beyond_the_candidates_is_mapped_in_steps(heap):
    h = heap("s2malloc")
    h.malloc(40)
    before = h.writable_bytes()
    h.malloc(49152)
    assert 16 << 20 < h.writable_bytes() - before + (2 << 20) < 28 << 20
    blocks = h.many(49152, 600)
    assert all(h.readable(block) and h.readable(block + 49151) for block in blocks)


def test_requests_beyond_the_largest_slot_are_mapped_directly(heap):
    h = heap("s2malloc")
    in_pool, mapped = h.malloc(49152), h.malloc(49153)
    h.free(in_pool)
    h.free(mapped)
    assert (h.readable(in_pool), h.readable(mapped)) == (1, 0)
