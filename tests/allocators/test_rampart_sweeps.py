"""With `sweep=1`, rampart reuses no block while a pointer into it remains."""

import json
import os
import platform
import re

import pytest

native = pytest.mark.native
MIB = 1 << 20
EAGER = {
    "sweep": 1,
    "sweep_percent": 0,
    "sweep_least_kib": 64,
    "sweep_backoff": 0,
    "sweep_rest_percent": 0,
    "quarantine_kib": 0,
    "large_quarantine": 0,
}
PLACES = [
    *("global", "stack", "heap", "thread_local", "large_block", "last_byte"),
    *("thread_stack", "thread_register", "global_without_main_thread"),
    *("mapping", "shared_mapping", "read_only", "no_access", "no_access_block"),
    "no_access_beside_reservation",
]
KERNEL = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))


@pytest.fixture
def fates(run_under, program, target):
    def run(place, size, *more, **options):
        dangling = program("dangling.c", "-DBY_BYTES", compiler=target.compiler)
        return run_under("rampart", dangling, place, size, *more, **EAGER | options)

    return run


@native
@pytest.mark.parametrize("size", [100, 20_000, 300_000, 5 * MIB])
@pytest.mark.parametrize("place", PLACES)
def test_dangling_pointer_keeps_its_block(fates, place, size):
    done = fates(place, size)
    assert (done.status, done.said, done.stderr) == (0, ["kept", "reused"], "")


def test_pointer_in_a_register_keeps_its_block_on_every_architecture(fates):
    assert fates("thread_register", 100, sweep_least_kib=256).said == ["kept", "reused"]


@native
@pytest.mark.parametrize("size", [100, 20_000, 300_000, 5 * MIB])
def test_block_is_reused_without_a_pointer_or_without_the_option(fates, size):
    assert fates("nowhere", size).said[0] == "reused"
    assert fates("freed_block", size).said[0] == "reused"
    assert fates("global", size, sweep=0).said[0] == "reused"


@native
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to change user")
def test_sweep_works_after_a_change_of_user(fates):
    done = fates("global", 100, "other_user", sweep_at_once_mib=0)
    assert (done.said, done.stderr) == (["kept", "reused"], "")


@native
@pytest.mark.parametrize("size", [100, 300_000, 5 * MIB])
def test_blocks_stay_held_where_no_sweep_can_run(fates, size):
    done = fates("no_descriptors", size)
    assert (done.status, done.said) == (0, ["kept", "kept"])
    assert done.stderr.count("\n") == 1
    assert "freed blocks stay held" in done.stderr


@native
@pytest.mark.parametrize(
    "scene", ["moving", "moving_thread", "forking", "descriptors", "protected"]
)
def test_pointer_is_found_in_a_heap_that_is_read_beside_the_program(run_under, program, scene):
    options = EAGER | {"quarantine_kib": 64, "sweep_least_kib": 512, "sweep_at_once_mib": 0}
    done = run_under(
        "rampart", program("sweeps.c"), "heap", scene, **options | {"sweep_rest_percent": 100}
    )
    assert (done.status, done.said, done.stderr) == (0, ["kept", "reused"], "")
    if KERNEL < (6, 15):
        pytest.skip("before Linux 6.15, the heap is read only while the program is stopped")
    assert done.counters["sweeps_in_rounds"] > 0


@native
@pytest.mark.parametrize(
    "call", ["nanosleep", "absolute", "poll", "ppoll", "select", "semaphore", "pause", "signalled"]
)
def test_thread_sleeps_through_sweeps(run_under, program, call):
    done = run_under("rampart", program("sweeps.c"), "sleep", call, sweep=1)
    assert (done.status, done.said, done.stderr) == (0, ["slept"], "")
    assert done.counters["sweeps"] > 1


def store(h, place, value):
    for index, byte in enumerate(value.to_bytes(8, "little")):
        h.fill(place + index, byte, 1)


@native
def test_blocks_that_stay_held_give_their_pages_back(heap):
    h = heap("rampart", **EAGER)
    table, blocks = h.malloc(8 * 400), h.many(20_000, 400)
    for index, block in enumerate(blocks):
        store(h, table + 8 * index, h.fill(block, 1, 20_000))
    full = h.resident_bytes()
    for block in blocks:
        h.free(block)
    assert h.resident_bytes() < full - 6 * MIB
    assert not any(h.readable(block) for block in blocks[:300])
    assert not set(blocks) & set(h.many(20_000, 1000))


@native
def test_pointer_with_flags_in_its_top_bits_is_found(heap):
    h = heap("rampart", **EAGER)
    holder, *blocks = h.many(100, 3)
    store(h, holder, blocks[0] | 0xFFF9 << 48)
    for block in blocks:
        h.free(block)
    h.churn(100, 1000)
    h.trim()
    assert set(blocks) & set(h.many(100, 3000)) == {blocks[1]}


@native
@pytest.mark.parametrize("way", [{}, {"mapped_spans": 0}], ids=["small_heap", "large_heap"])
@pytest.mark.parametrize("size", [136, 376, 1016, 5112, 8192, 20_472])
def test_pointer_is_found_at_each_place_in_a_holder_among_free_slots(heap, way, size):
    h = heap("rampart", **EAGER, **way)
    places = [*range(0, 128, 8), size // 16 * 8, size - 8]
    holders, blocks = h.many(size, 2 * len(places)), h.many(40, 2 * len(places))
    h.malloc(40)  # keeps their slab open
    for holder, block, place in zip(holders, blocks, sorted(2 * places), strict=True):
        store(h, holder + place, block)
    for block in [*holders[1::2], *blocks]:
        h.free(block)
    h.churn(40, 1000)
    h.trim()
    reused = set(blocks) & set(h.many(40, 5000))
    assert not reused & set(blocks[::2])
    assert len(reused) > len(places) // 2


@native
def test_sweeps_back_off_when_they_take_most_of_the_time(heap, tmp_path):
    def sweeps(backoff):
        file = tmp_path / str(backoff)
        h = heap("rampart", env={"ALLOCBENCH_COUNTERS": file}, **EAGER | {"sweep_backoff": backoff})
        h.many(1000, 8000)
        h.churn(1000, 10_000)
        h.finish()
        return json.loads(file.read_text())["counters"]["sweeps"]

    assert sweeps(0) > 2 * sweeps(1) > 0


@native
def test_sweep_rests_between_steps_unless_too_much_is_held(heap, tmp_path):
    """The long rests take seconds, so the memory stays level only if they are cut short."""

    def rests_cut_short(rest_percent):
        file = tmp_path / str(rest_percent)
        options = {"sweep_rest_percent": rest_percent, "sweep_at_once_mib": 0, "sweep_backoff": 0}
        h = heap("rampart", env={"ALLOCBENCH_COUNTERS": file}, sweep=1, **options)
        h.many(1000, 20_000)
        live = h.resident_bytes()
        h.churn(1000, 200_000)
        assert h.resident_bytes() < 2 * live
        h.finish()
        return json.loads(file.read_text())["counters"]["sweep_rests_cut_short"]

    if KERNEL < (6, 15):
        pytest.skip("before Linux 6.15, the heap is read only while the program is stopped")
    assert rests_cut_short(1_000_000) > rests_cut_short(0) == 0


@native
def test_write_to_a_held_slot_is_found_by_the_next_sweep(heap):
    h = heap("rampart", **EAGER)
    holder, block = h.many(100, 2)
    store(h, holder, block)
    h.free(block)
    h.churn(100, 2000)
    h.flip(block)
    assert h.report("churn", 100, 2000) == "write after free"


@native
@pytest.mark.parametrize("size", [100, 5000, 300_000])
@pytest.mark.parametrize(("backoff", "most_growth"), [(0, 2 * MIB), (1, 20 * MIB)])
def test_memory_stays_level_over_many_sweeps(heap, size, backoff, most_growth):
    h = heap("rampart", preset="strict", sweep_backoff=backoff)
    rounds = min(40 * MIB // size, 200_000) if size < 100_000 else 2000
    h.churn(size, rounds)
    settled = h.resident_bytes()
    h.churn(size, 4 * rounds)
    assert h.resident_bytes() < settled + most_growth
