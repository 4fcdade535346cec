"""Heap Server's heap: its bitmaps, its layout, and how it gives memory back."""

import itertools
import random
from collections import Counter
from pathlib import Path

import pytest
from tests.allocators.heapserver import (
    EAGER,
    MIB,
    MODES,
    PLAIN,
    report_at_exit,
    report_of,
    writable_ranges,
)

# ---- Bitmaps and coalescing ----


@pytest.mark.native
@pytest.mark.parametrize("mode", MODES)
def test_bitmap_is_writable_in_the_program_only_in_bitmap_mode(heap, mode):
    h = heap("heapserver", mode=mode)

    def mapped_beside(block):
        return sum(end - start for start, end in writable_ranges(h) if not start <= block < end)

    before = mapped_beside(h.malloc(16))
    growth = mapped_beside(h.malloc(512 * MIB)) - before
    assert growth >= 512 * MIB // 32 if mode == "bitmap" else growth == 0


def test_chunks_are_whole_granules_with_nothing_between(heap):
    h = heap("heapserver", **PLAIN)
    # The bitmap has a word for each KiB, and stores the size of a chunk that spans three.
    sizes = [0, 1, 16, 17, *range(976, 4200, 48), 100_000]
    blocks = [h.malloc(size) for size in sizes]
    rounded = [max(16, -(-size // 16) * 16) for size in sizes]
    assert [h.usable_size(block) for block in blocks] == rounded
    assert [b - a for a, b in itertools.pairwise(blocks)] == rounded[:-1]


def test_overwriting_the_whole_heap_changes_no_later_choice(heap):
    def later_blocks(overwrite):
        h = heap("heapserver")
        blocks = [h.malloc(size) for size in [24, 200, 3000] * 30]
        for block in blocks[::2]:
            h.free(block)
        if overwrite:
            h.fill(min(blocks), 0x41, max(blocks) - min(blocks) + 3000)
        for block in blocks[1::2]:
            h.free(block)
        later = [h.malloc(size) for size in [24, 200, 3000] * 30]
        assert report_at_exit(h) is None
        return later

    assert later_blocks(True) == later_blocks(False)


@pytest.mark.parametrize("size", [592, 2048, 50_000])
def test_free_neighbours_coalesce_in_any_order(heap, size):
    h = heap("heapserver", **PLAIN)
    for order in itertools.permutations(range(3)):
        _, *middle, _ = h.many(size, 5)
        for index in order:
            h.free(middle[index])
        assert h.malloc(3 * size) == middle[0]


def test_small_chunks_coalesce_before_the_heap_grows(heap):
    h = heap("heapserver", **PLAIN)
    *blocks, _ = h.many(400, 301)
    for block in random.Random(1).sample(blocks, len(blocks)):
        h.free(block)
    assert h.malloc(300 * 400) == blocks[0]


def test_realloc_grows_into_a_free_neighbour_and_gives_back_its_tail(heap):
    h = heap("heapserver", **PLAIN)
    block, neighbour, _ = h.many(4000, 3)
    h.free(neighbour)
    assert h.realloc(block, 8000) == h.realloc(block, 1600) == block
    assert h.malloc(6400) == block + 1600
    assert h.realloc(block, 8000) != block


@pytest.mark.native
@pytest.mark.parametrize(("size", "count"), [(48 * MIB, 1), (MIB // 4, 192)])
def test_freed_pages_go_back_to_the_kernel(heap, size, count, page):
    h = heap("heapserver", **EAGER)
    blocks = [h.fill(block, 1, size) for block in h.many(size, count)]

    def resident():
        return int(Path(f"/proc/{h.process.pid}/statm").read_text().split()[1]) * page

    before = resident()
    for block in blocks:
        h.free(block)
    if count > 1:
        h.malloc(10_000)  # the news comes with the next answer
    assert before - resident() > 40 * MIB


@pytest.mark.native
@pytest.mark.parametrize("mode", ["bitmap", "mprotect", "protected"])
def test_top_of_the_heap_is_unmapped_and_comes_back(heap, mode):
    h = heap("heapserver", mode=mode)
    before = h.writable_bytes()
    h.free(block := h.malloc(200 * MIB))
    assert h.writable_bytes() - before < 16 * MIB
    assert not h.readable(block + MIB)
    h.free(h.fill(h.malloc(100 * MIB) + 99 * MIB, 1, MIB) - 99 * MIB)
    assert report_of(h, "free", block) == ("double free", block)


# ---- Layout obfuscation ----


@pytest.mark.parametrize(
    ("size", "options", "most"),
    [
        (16, {}, 16),
        (128, {}, 16),
        (256, {}, 32),
        (9600, {}, 64),
        (256, {"padding_permille": 500, "padding_bytes": 100}, 112),
        (256, {"padding_bytes": 0}, 0),
        (256, EAGER, 32),
        (48, {"preset": "paper"}, 0),
        (64, {"preset": "paper"}, 16),
    ],
)
@pytest.mark.native
def test_padding_is_uniform_up_to_its_maximum(heap, size, options, most):
    blocks = sorted(heap("heapserver", **options).many(size, 500))
    # Pre-allocated chunks that are still in a list leave a few wider gaps.
    gaps = Counter(b - a - size for a, b in itertools.pairwise(blocks))
    common = {gap: count for gap, count in gaps.items() if count > 5}
    assert sorted(common) == list(range(0, most + 1, 16))
    assert min(common.values()) > 0.6 * 500 / len(common)


@pytest.mark.parametrize("minimum", [1, 4, 9])
def test_a_list_is_recycled_only_once_it_is_long_enough(heap, minimum):
    h = heap("heapserver", padding_bytes=0, recycle_minimum=minimum)
    freed = []
    for block in h.many(64, 20):
        h.free(block)
        freed.append(block)
        if h.malloc(64) in freed:
            break
    assert len(freed) == minimum


@pytest.mark.parametrize(
    ("size", "options", "waits"),
    [(8192, {}, 1), (8192, {"preset": "paper"}, 4), (200_000, {"preset": "paper"}, 1)],
)
def test_only_large_chunks_are_recycled_from_a_short_list(heap, size, options, waits):
    h = heap("heapserver", padding_bytes=0, prealloc_below=0, **options)
    freed = []
    for block in h.many(size, 20)[::2]:  # the others keep them from merging
        h.free(block)
        freed.append(block)
        if h.malloc(size) in freed:
            break
    assert len(freed) == waits


@pytest.mark.native
@pytest.mark.parametrize("window", [1, 16])
def test_recycling_draws_from_the_last_freed_chunks(heap, window):
    h = heap(
        "heapserver", padding_bytes=0, recycle_minimum=1, recycle_window=window, mode="blocking"
    )
    blocks, ages = h.many(64, 24), set()
    for _ in range(120):
        for block in blocks:
            h.free(block)
        again = h.many(64, len(blocks))
        assert sorted(again) == sorted(blocks)
        ages.add(blocks[::-1].index(again[0]))
    assert ages == set(range(window))
