"""The heap: its caches, classes and spans, what it gives back, and how a block grows."""

from pathlib import Path

import pytest

native = pytest.mark.native


@native
def test_freed_block_stays_in_its_threads_cache(heap):
    h = heap("metalloc")
    block = h.malloc(100)
    h.free(block)
    with h.thread():
        assert block not in h.many(100, 200)
    assert h.malloc(100) == block


@native
def test_cache_of_an_ended_thread_goes_back_to_the_free_list(heap):
    h = heap("metalloc")
    with h.thread():
        block = h.malloc(3000)
        h.free(block)
    assert block in h.many(3000, 20)


@native
def test_there_are_39_size_classes(heap):
    h = heap("metalloc")
    block, moves = h.malloc(1), 0
    for size in range(16, 28672 + 1, 16):
        block, before = h.realloc(block, size), block
        moves += block != before
    assert moves + 1 == 39


@native
def test_free_spans_merge_and_go_back_to_the_system(heap):
    h = heap("metalloc")

    def resident():
        return int(Path(f"/proc/{h.process.pid}/statm").read_text().split()[1])

    blocks = h.many(100_000, 600)
    for block in blocks:
        h.fill(block, 1, 100_000)
    full = resident()
    for block in blocks:
        h.free(block)
    assert resident() < full / 2
    assert h.malloc(1_000_000) == min(blocks)


@pytest.fixture
def holdings(run, program):
    """holdings(routine, size, count, option=value...) gives the numbers that holdings.c prints."""

    def numbers(*arguments, **options):
        done = run(program("holdings.c"), *arguments, **options)
        assert (done.returncode, done.stderr) == (0, "")
        return [int(word) for word in done.stdout.split()]

    return numbers


@native
@pytest.mark.parametrize(("size", "rounded"), [(100, 112), (65_000, 65_536), (8 << 20, 8 << 20)])
def test_mallinfo_counts_exactly_the_live_blocks(holdings, size, rounded):
    assert holdings("count", size, 50) == [50 * rounded, 25 * rounded, 0]


@native
@pytest.mark.parametrize(("size", "count"), [(1000, 20_000), (40_000, 300)])
def test_trim_returns_the_free_pages_between_survivors(holdings, page, size, count):
    full, trimmed, _, first, second = holdings("thin_out", size, count)
    assert full > size * count / 1024
    assert trimmed < full / 10 + count / 100 * page / 1024
    assert (first, second) == (1, 0)


@native
def test_caches_of_idle_threads_are_emptied_as_the_heap_grows_and_by_trim(holdings):
    released, trimmed = holdings("idle_threads", 28_000, 100)
    kept, also_trimmed = holdings("idle_threads", 28_000, 100, release_idle=0)
    assert released < kept * 0.6
    assert max(trimmed, also_trimmed) < kept / 10


@native
def test_span_that_grows_in_small_steps_is_copied_a_bounded_number_of_times(heap):
    h = heap("metalloc")
    block, copied = h.malloc(30_000), 0
    for size in range(34_000, 1_000_000, 4000):
        block, before = h.realloc(block, size), block
        copied += size * (block != before)
    assert copied < 4 * size


@native
def test_room_to_grow_is_out_of_bounds_until_it_is_asked_for(heap):
    h = heap("metalloc")
    block = h.realloc(h.malloc(100_000), 110_000)
    assert h.realloc(block, 150_000) == block
    assert h.report("fill", block + 140_000, 1, 10_000) is None
    assert h.report("fill", block + 160_000, 1, 1) == "heap overflow"


def test_heap_grows_past_the_programs_own_mappings(run, program, target):
    confined = program("confined.c", compiler=target.compiler)
    done = run(confined, "map_ahead", "fill_past_own", "allocate", "free_half", "count_own")
    assert (done.returncode, done.stderr) == (0, "")
    _, mapped, intact = map(int, done.stdout.split())
    assert intact == mapped >= 3
