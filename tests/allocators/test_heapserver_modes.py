"""Heap Server's modes and its paper's settings, seen through the traffic that they cause."""

import json
import subprocess
import time
from pathlib import Path

import pytest
from tests.allocators.heapserver import (
    EAGER,
    MIB,
    MODES,
    PLAIN,
    places_holding,
)

CONTRACT = Path(__file__).parents[2] / "workloads/contract"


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


@pytest.mark.native
def test_each_mode_saves_its_share_of_the_traffic(counted):
    pairs = 6000
    counters = {mode: counted(lambda h: h.churn(40, pairs), mode=mode) for mode in MODES}
    assert {(each["allocations"], each["frees"]) for each in counters.values()} == {(pairs, pairs)}

    def per_pair(name):
        return [counters[mode][name] / pairs for mode in MODES]

    single = 1024 / pairs
    assert per_pair("round_trips") == pytest.approx([0, 0, 2, 1, 1, single, single], abs=0.02)
    assert per_pair("messages")[:4] == pytest.approx([0, 0, 2, 2], abs=0.02)
    assert per_pair("bulk_frees") == pytest.approx([0, 0, 0, 0, *[1 - single] * 3], abs=0.02)
    assert per_pair("preallocated") == pytest.approx([0, 0, 0, 0, 0, *[1 - single] * 2], abs=0.02)
    assert per_pair("metadata_mprotects") == pytest.approx([0, 4, 0, 0, 0, 0, 0], abs=0.02)
    assert counters["bulk"]["messages"] == pytest.approx(pairs + 1024 + (pairs - 1024) / 64, abs=30)
    assert [counters[mode]["guards_by_marker"] + counters[mode]["guards_by_mprotect"] > 0
            for mode in MODES] == [False] * 6 + [True]  # fmt: skip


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
        (496, {"preset": "paper"}, 512),
        (512, {"preset": "paper"}, 1),
    ],
)
def test_size_of_a_preallocation(counted, size, options, batch):
    counters = counted(lambda h: h.churn(size, 5120), **EAGER, **options)
    assert counters["round_trips"] == pytest.approx(5120 / batch, abs=25)


@pytest.mark.native
def test_the_paper_asks_for_a_full_batch_at_once_and_neither_polls_nor_caches_sizes(counted):
    def work(h):
        for block in h.many(40, 500):
            h.usable_size(block)

    counters = counted(work, preset="paper", **EAGER)
    assert counters["size_queries"] == 500
    assert counters["round_trips"] - counters["size_queries"] <= 5
    assert counters["client_polls"] == counters["server_polls"] == 0


@pytest.mark.native
def test_mprotect_mode_leaves_no_metadata_writable_between_calls(heap, page):
    def writable_list_entries(mode):
        h = heap("heapserver", mode=mode, **PLAIN)
        first, *blocks = h.many(48, 2000)
        for block in blocks[1000:1010:2]:
            h.free(block)
        # A free list holds each chunk as a number of granules from the start of the heap.
        chunks = {(block - first) // 16 + 1 for block in blocks[1000:1010:2]}
        return len(places_holding(h, chunks.__contains__, page))

    # A copy of the last chunk may linger on the stack.
    assert writable_list_entries("bitmap") - writable_list_entries("mprotect") >= 4


@pytest.mark.native
@pytest.mark.parametrize("start", [16, 100_000, 5 * MIB])
def test_growing_a_block_in_small_steps_seldom_asks_the_server(counted, start):
    def work(h):
        block = 0
        for size in range(start, start + 64 * 2000, 64):
            block = h.realloc(block, size)

    assert counted(work)["round_trips"] < 130
    assert counted(work, room_to_grow=0)["round_trips"] > 700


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
        def work(h):
            h.churn(size, 1500)
            time.sleep(0.2)  # On a shared core, the server may otherwise never run out of requests.
            h.churn(size, 1500)

        counters = counted(work, **EAGER, **options)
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
