"""The mechanisms that FreeGuard and Guarder share, each with its option on and off."""

import itertools

import pytest

pytestmark = pytest.mark.parametrize("name", ["freeguard", "guarder"])


@pytest.mark.parametrize(
    ("size", "slot"), [(0, 16), (15, 16), (16, 32), (1000, 1024), (4096, 8192)]
)
def test_slots_are_powers_of_two_with_a_byte_for_the_canary(heap, name, size, slot):
    h = heap(name)
    block = h.malloc(size)
    assert (block % slot, h.usable_size(block)) == (0, slot - 1)


def test_canary_is_the_designs_constant_unless_random(heap, name):
    def canaries(**options):
        heaps = [heap(name, seed=seed, **options) for seed in range(1, 9)]
        return {h.peek(h.malloc(40) + 63) for h in heaps}

    assert canaries() == {0x7B}
    assert len(canaries(canary="random")) > 4


@pytest.mark.parametrize("slot", [16, 4096, 131072])
def test_canary_is_checked_on_free(heap, name, slot):
    def overflow(**options):
        h = heap(name, **options)
        block = h.malloc(slot - 1)
        h.fill(block, ord("A"), slot)
        return h.report("free", block)

    assert overflow() == overflow(neighbours=0) == "heap overflow"
    assert overflow(canary="off") is None


def middle_of_seven(h):
    blocks = set(h.many(40, 4000))
    return next(b for b in sorted(blocks) if all(b + 64 * i in blocks for i in range(-3, 4)))


@pytest.mark.parametrize("neighbours", [0, 1, 2])
@pytest.mark.parametrize("distance", [-3, -2, -1, 1, 2, 3])
def test_neighbours_canaries_are_checked_on_free(heap, name, neighbours, distance):
    h = heap(name, **({} if neighbours == 2 else {"neighbours": neighbours}))
    block = middle_of_seven(h)
    damaged = block + 64 * distance
    h.flip(damaged + 63)
    stop = h.death("free", block)
    if abs(distance) <= neighbours:
        assert (stop.kind, stop.address) == ("heap overflow", damaged)
    else:
        assert stop is None


def test_only_live_neighbours_are_checked(heap, name):
    h = heap(name)
    block = middle_of_seven(h)
    h.free(block + 64)
    h.flip(block + 64 + 63)
    assert h.report("free", block) is None


@pytest.mark.parametrize("method", ["auto", "mprotect"])
@pytest.mark.parametrize(
    ("percent", "low", "high"), [(0, 0, 0), (None, 0.08, 0.12), (40, 0.36, 0.44)]
)
def test_share_of_slots_followed_by_a_guard(heap, page, name, method, percent, low, high):
    options = {} if percent is None else {"guard_percent": percent}
    h = heap(name, guard_method=method, preset="paper", **options)
    blocks = h.many(page - 1, 4000)
    assert all(h.readable(block) for block in blocks)
    high += page / (2 << 20) if high else 0  # each bag, of 2 MiB or more, ends at a guard too
    assert low <= sum(not h.readable(block + page) for block in blocks) / len(blocks) <= high


def test_metadata_survives_a_heap_that_is_overwritten(heap, name):
    h = heap(name)
    blocks = h.many(40, 2000)
    for block in blocks:
        h.free(block)
    for block in blocks:
        h.fill(block, 0x41, 64)
    again = h.many(40, 6000)
    assert len(set(again)) == len(again)
    assert set(again) & set(blocks)
    assert all(h.report("free", block) is None for block in again)


def test_destroy_on_free(heap, name):
    def left_behind(**options):
        h = heap(name, **options)
        block = h.fill(h.malloc(3000), 0x55, 3000)
        h.free(block)
        return set(h.read(block, 3000))

    assert (left_behind(), left_behind(destroy_on_free=1)) == ({0x55}, {0})


def test_threads_allocate_from_different_bags(heap, name):
    h = heap(name)
    mine = {block >> 16 for block in h.many(40, 100)}
    with h.thread():
        assert not mine & {block >> 16 for block in h.many(40, 100)}


@pytest.mark.native
def test_growing_bags_map_little_more_than_is_used(heap, name):
    def mapped_for_small_blocks(**options):
        h = heap(name, **options)
        before = h.writable_bytes()
        for shift in range(4, 10):
            h.many((1 << shift) - 1, 40)
        return h.writable_bytes() - before

    assert mapped_for_small_blocks() < 20 << 20
    assert mapped_for_small_blocks(growing_bags=0) > 90 << 20


@pytest.mark.parametrize("size", [40, 5000, 100_000])
def test_linear_overflow_meets_a_guard_before_another_bag(heap, page, name, size):
    h = heap(name, guard_percent=1)
    mine = h.many(size, 40)
    others = h.many(2 * size, 40)
    blocks = sorted([(block, 0) for block in mine] + [(block, 1) for block in others])
    borders = [(a, b) for (a, kind), (b, other) in itertools.pairwise(blocks) if kind != other]
    assert borders
    for before, after in borders:
        assert not all(h.readable(address) for address in range(after, before, -page))


def test_realloc_stays_in_place_while_the_size_fits(heap, name):
    h = heap(name)
    block = h.malloc(600)
    assert h.realloc(block, 1023) == h.realloc(block, 200) == block
    assert h.realloc(block, 1024) != block


def test_large_object_ends_with_its_mapping(heap, page, name):
    h = heap(name)
    size = (2 << 20) + 40
    assert -(h.malloc(size) + size) % page == 8
