"""Heap Server's heap: bitmaps, layout, modes, bad frees and the client's lists."""

import itertools
import json
import random
import re
import signal
import struct
import subprocess
from collections import Counter
from pathlib import Path

import pytest

CONTRACT = Path(__file__).parents[2] / "workloads/contract"
MODES = ["bitmap", "blocking", "nonblocking", "bulk", "prealloc", "protected"]
MIB = 1 << 20
PLAIN = {"padding_bytes": 0, "recycle_window": 1, "recycle_minimum": 1, "prealloc_below": 0}
EAGER = {"bulk_after": 0, "prealloc_after": 0}


def report_at_exit(h):
    """The kind and address that are reported once the program has returned from main."""
    stderr = re.sub(r"qemu: .*\n", "", h.finish())
    if not stderr:
        assert h.process.returncode == 0
        return None
    assert h.process.returncode == -signal.SIGABRT
    kind, address = re.fullmatch(r"allocbench: heapserver: (.*) at (0x\w+)\n", stderr).groups()
    return kind, int(address, 16)


def report_of(h, operation, *arguments):
    """The report that this call leads to, at once or by the time of exit."""
    stop = h.death(operation, *arguments)
    return (stop.kind, stop.address) if stop else report_at_exit(h)


@pytest.fixture
def counted(heap, tmp_path):
    """counted(work, option=value...) gives the counters of a process that did work(heap)."""

    def run(work, **options):
        file = tmp_path / "counters"
        h = heap("heapserver", env={"ALLOCBENCH_COUNTERS": file}, **options)
        work(h)
        assert h.finish() == ""
        return json.loads(file.read_text().splitlines()[-1])["counters"]

    return run


def writable_ranges(h):
    rows = (line.split() for line in Path(f"/proc/{h.process.pid}/maps").read_text().splitlines())
    return [[int(end, 16) for end in row[0].split("-")] for row in rows if row[1] == "rw-p"]


# ---- Bitmaps and coalescing ----


@pytest.mark.native
@pytest.mark.parametrize("mode", MODES)
def test_bitmap_is_mapped_in_the_program_only_in_bitmap_mode(heap, mode):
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


# ---- Modes ----


@pytest.mark.native
def test_each_mode_saves_its_share_of_the_traffic(counted):
    pairs = 6000
    counters = {mode: counted(lambda h: h.churn(40, pairs), mode=mode) for mode in MODES}
    assert {(each["allocations"], each["frees"]) for each in counters.values()} == {(pairs, pairs)}

    def per_pair(name):
        return [counters[mode][name] / pairs for mode in MODES]

    single = 1024 / pairs
    assert per_pair("round_trips") == pytest.approx([0, 2, 1, 1, single, single], abs=0.02)
    assert per_pair("messages")[:3] == pytest.approx([0, 2, 2], abs=0.02)
    assert per_pair("bulk_frees") == pytest.approx([0, 0, 0, *[1 - single] * 3], abs=0.02)
    assert per_pair("preallocated") == pytest.approx([0, 0, 0, 0, *[1 - single] * 2], abs=0.02)
    assert counters["bulk"]["messages"] == pytest.approx(pairs + 1024 + (pairs - 1024) / 64, abs=30)
    assert [counters[mode]["guards_by_marker"] + counters[mode]["guards_by_mprotect"] > 0
            for mode in MODES] == [False] * 5 + [True]  # fmt: skip


@pytest.mark.native
@pytest.mark.parametrize(
    ("size", "options", "batch"),
    [
        (40, {}, 512),
        (40, {"prealloc_count": 50}, 50),
        (496, {}, 66),
        (496, {"prealloc_kib": 256}, 512),
        (4096, {}, 8),
        (512, {"prealloc_below": 512}, 1),
    ],
)
def test_size_of_a_preallocation(counted, size, options, batch):
    counters = counted(lambda h: h.churn(size, 5120), **EAGER, **options)
    assert counters["round_trips"] == pytest.approx(5120 / batch, abs=25)


@pytest.mark.native
@pytest.mark.parametrize(("bits", "queries"), [(16, 64), (0, 500)])
def test_size_cache_spares_round_trips(counted, bits, queries):
    def work(h):
        for size in range(500):
            assert size <= h.usable_size(h.malloc(size)) < size + 80

    assert counted(work, size_cache_bits=bits)["size_queries"] == queries


def test_size_cache_forgets_a_freed_block(heap):
    h = heap("heapserver", **EAGER)
    for block in h.many(40, 100):
        h.usable_size(block)
    h.free(block)
    assert h.report("realloc", block, 40) == "invalid realloc"


@pytest.mark.native
def test_the_servers_time_is_broken_down_by_request(counted):
    def shares(size, **options):
        counters = counted(lambda h: h.churn(size, 3000), **EAGER, **options)
        kinds = ("allocate", "free", "preallocate", "waiting", "cpu")
        return {kind for kind in kinds if counters[f"server_{kind}_ns"]}

    assert shares(40) == {"preallocate", "free", "waiting", "cpu"}
    assert shares(40, mode="blocking") == {"allocate", "free", "waiting", "cpu"}
    assert shares(40, mode="bitmap") == set()


@pytest.mark.parametrize("mode", MODES[:-1])
@pytest.mark.parametrize(
    "case",
    [
        "fork_copies_heap",
        pytest.param("shadow_model_threads", marks=pytest.mark.full),
        pytest.param("fork_handlers_registered_early", marks=pytest.mark.full),
    ],
)
def test_the_other_modes_are_correct_too(library, program, mode, case, tmp_path):
    first, *others = sorted(CONTRACT.glob("*.c"))
    env = {"LD_PRELOAD": str(library("heapserver")), "HEAPSERVER_MODE": mode}
    if "early" in case:
        (tmp_path / "early.so").symlink_to(
            program(CONTRACT / "modules/early.c", "-shared", "-fPIC")
        )
        env |= {"CONTRACT_MODULES": str(tmp_path), "CONTRACT_CHILD_SECONDS": "200"}
    command = [program(first, *others, "-rdynamic"), case]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout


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


def places_holding(h, wanted, page):
    """The addresses of the 64-bit words of the program's own memory for which wanted(word)."""
    found = []
    with Path(f"/proc/{h.process.pid}/mem").open("rb", buffering=0) as memory:
        for start, end in writable_ranges(h):
            for address in range(start, end, page):
                try:
                    memory.seek(address)
                    data = memory.read(page)
                except OSError:  # a guard
                    continue
                if any(data):
                    words = enumerate(struct.unpack(f"{page // 8}Q", data))
                    found += [address + 8 * i for i, word in words if wanted(word)]
    return found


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
