"""How Heap Server judges frees, and how it protects the client's lists."""

import itertools
import re
import signal
import subprocess
from pathlib import Path

import pytest
from tests.allocators.heapserver import (
    EAGER,
    MIB,
    MODES,
    PLAIN,
    places_holding,
    report_at_exit,
    report_of,
)

# ---- Bad frees ----


@pytest.mark.native
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [24, 20_000, 3 * MIB])
def test_bad_frees_are_told_apart_in_every_mode(heap, mode, size):
    def report(offset):
        h = heap("heapserver", mode=mode, **EAGER)
        before, block, _ = h.many(size, 3)
        h.free(before)
        if offset == 0:
            h.free(block)  # the larger sizes merge with `before`, and lose their delimiter
        kind, address = report_of(h, "free", block + offset)
        return kind, address - block

    assert [report(0), report(16)] == [("double free", 0), ("invalid free", 16)]


def test_bad_free_still_queued_is_reported_at_exit(heap):
    h = heap("heapserver", **EAGER)
    _, block = h.many(40, 2)
    h.free(block)
    assert h.report("free", block) is None
    assert report_at_exit(h) == ("double free", block)


def test_queued_bad_free_is_reported_by_the_next_answer(heap):
    h = heap("heapserver", **EAGER)
    _, block = h.many(40, 2)
    h.free(block + 16)
    stop = h.death("malloc", 10_000)
    assert (stop.kind, stop.address) == ("invalid free", block + 16)


@pytest.mark.native
@pytest.mark.parametrize("where", ["thread", "destructor"])
def test_exit_drains_running_threads_and_late_destructors(library, program, where):
    late = program("heapserver_late.c", "-shared", "-fPIC")
    env = {"LD_PRELOAD": f"{library('heapserver')} {late}", "LATE_DOUBLE_FREE": where}
    done = subprocess.run(["/bin/true"], env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == -signal.SIGABRT
    assert done.stderr == f"allocbench: heapserver: double free at {done.stdout}"


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("where", ["server", "list", "list, then handed out"])
def test_second_free_of_a_chunk_that_is_preallocated_again(heap, threads, where):
    def start():
        options = PLAIN | EAGER | {"prealloc_below": 512, "prealloc_count": 4}
        h = heap("heapserver", **options)
        if threads == 2:
            with h.thread():
                h.malloc(200)
        block, other, *_ = h.many(40, 4)
        h.free(block)
        h.free(other)
        h.malloc(40)  # takes the server's stock, which it replaces with the freed chunks first
        return h, block

    h, block = start()
    assert h.many(40, 5)[-1] == block  # three from the list, and two from the next batch
    h, block = start()
    h.many(40, 0 if where == "server" else 4)
    h.free(block)
    if where == "list, then handed out":
        assert h.malloc(40) == block
    assert report_at_exit(h) == ("double free", block)


@pytest.mark.parametrize(("frees", "kind"), [(1, None), (2, "double free")])
def test_free_may_overtake_another_threads_news_of_the_chunk(heap, frees, kind):
    h = heap("heapserver", **EAGER)
    with h.thread():  # leaves a stack for the next thread, whose start then sends nothing
        h.malloc(40)
    *_, measured, block = h.many(40, 3)
    h.enter_thread()
    for _ in range(frees):
        h.free(block)
    stop = h.death("usable_size", measured)
    assert (stop and stop.kind) == kind
    if not stop:
        assert report_at_exit(h) is None


# ---- The client's lists ----


def with_lists(heap, mode, what, page):
    """A heap, and the copies of the next pre-allocated chunk or of a queued free."""

    def start():
        h = heap("heapserver", mode=mode, padding_bytes=0, **EAGER)
        base = h.malloc(77_776) - 16
        h.free(h.malloc(200))
        return h, base, h.malloc(40)

    h, base, block = start()
    if what == "offer":
        word = (h.malloc(40) - base) // 16 << 16 | 3
        h, base, block = start()
    else:
        h.free(block)
        word = (block - base) // 16 << 2
    stack = h.stack_address()
    places = places_holding(h, word.__eq__, page)
    return h, [place for place in places if abs(place - stack) > 1 << 40]


@pytest.mark.native
@pytest.mark.parametrize("what", ["offer", "free"])
@pytest.mark.parametrize("copy", [0, 1])
def test_change_to_either_copy_of_a_list_is_reported(heap, page, what, copy):
    h, places = with_lists(heap, "protected", what, page)
    assert len(places) == 2
    h.flip(places[copy] + 2)
    assert h.report("malloc", 40 if what == "offer" else 10_000) == "corrupt list"


@pytest.mark.native
def test_server_notices_a_forged_chunk_when_there_is_one_copy(heap, page):
    h, (place,) = with_lists(heap, "prealloc", "offer", page)
    h.flip(place + 2)
    forged = h.malloc(40)
    assert report_at_exit(h) == ("corrupt list", forged)


@pytest.mark.native
def test_both_copies_lie_between_guard_pages(heap, page):
    h, places = with_lists(heap, "protected", "offer", page)
    assert places[1] - places[0] > 1 << 30

    def distance_to_guard(place, step):
        return next(n for n in itertools.count() if not h.readable(place + n * step))

    # The lists take 261 KiB, and the region that holds them goes on for more than 1 MiB.
    for place in places:
        below, above = distance_to_guard(place, -page), distance_to_guard(place, page)
        assert (below + above - 1) * page <= 320 << 10
        guards = (place - below * page, place + above * page)
        mappings = Path(f"/proc/{h.process.pid}/maps").read_text()
        ranges = [
            [int(end, 16) for end in row] for row in re.findall(r"(?m)^(\w+)-(\w+)", mappings)
        ]
        assert all(any(start <= guard < end for start, end in ranges) for guard in guards)
