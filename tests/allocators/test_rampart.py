"""rampart's mitigations, each with its option on and off."""

import itertools
import json
import re
import signal
from pathlib import Path

import pytest

KIB, MIB = 1 << 10, 1 << 20
SLOT_SIZES = [1, 16, 23, 24, 72, 73, 1000, 4088, 4096, 50_000, 128 * KIB - 8]
PAGED_SIZES = [128 * KIB - 7, 300_001, MIB, 2 * MIB - 1, 5 * MIB + 17]
EACH_WAY_TO_GUARD = pytest.mark.parametrize(
    "way",
    [{}, {"mapped_spans": 0}, {"guard_method": "mprotect"}],
    ids=["small_heap", "large_heap", "no_markers"],
)


def stopped(h, *calls):
    """The first report or signal that these calls meet, or None."""
    for call in calls:
        if stop := h.death(*call):
            return stop.kind or signal.Signals(-stop.status).name
    return None


def resident(h):
    status = Path(f"/proc/{h.process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) * KIB


def mappings(h):
    return len(Path(f"/proc/{h.process.pid}/maps").read_text().splitlines())


@pytest.mark.parametrize("size", SLOT_SIZES + PAGED_SIZES)
@pytest.mark.parametrize("byte", [0, ord("A")])
def test_one_byte_overflow_is_caught_at_every_size(heap, page, size, byte):
    h = heap("rampart")
    block = h.malloc(size)
    assert h.usable_size(block) == size
    expected = "heap overflow" if (block + size) % page else "SIGSEGV"
    assert stopped(h, ("fill", block, byte, size + 1), ("free", block)) == expected


@pytest.mark.native
def test_no_small_size_lacks_its_canary_or_has_it_inside_the_block(heap):
    h = heap("rampart")
    for size in range(1, 700):
        block = h.malloc(size)
        assert h.read(block + max(size - 8, 0), min(size, 8)) == bytes(min(size, 8))
        assert h.peek(block + size) >= 0x80
        h.fill(block, 0xFF, size)
        h.free(block)


@pytest.mark.parametrize("size", [24, 1000, 50_000, 300_001, 5 * MIB + 17])
def test_one_byte_underflow_is_caught(heap, page, size):
    h = heap("rampart")
    block = h.malloc(size)
    found = stopped(h, ("fill", block - 1, 0, 1), ("free", block))
    assert found == "heap underflow" or (found == "SIGSEGV" and block % page == 0)


def test_overflow_is_blamed_on_its_block_when_the_next_one_is_freed(heap):
    h = heap("rampart")
    blocks = set(h.many(24, 200))
    first = next(block for block in blocks if block + 32 in blocks)
    h.fill(first, ord("A"), 26)
    stop = h.death("free", first + 32)
    assert (stop.kind, stop.address) == ("heap overflow", first)


def test_write_beyond_the_canary_is_caught(heap):
    h = heap("rampart")
    block = h.malloc(4100)
    assert stopped(h, ("fill", block + 4200, 1, 1), ("free", block)) == "heap overflow"


def test_canaries_are_keyed_and_can_be_switched_off(heap):
    def canaries(seed):
        h = heap("rampart", seed=seed, shuffle=0)
        return {h.read(block + 16, 8) for block in h.many(16, 20)}

    assert len(canaries(1) | canaries(2)) == 40
    h = heap("rampart", canary=0)
    for size in (17, 300_001):
        block = h.malloc(size)
        assert stopped(h, ("fill", block, 1, size + 1), ("free", block)) is None


@pytest.mark.parametrize(
    ("size", "new_size"),
    [
        *[(9, 24), (24, 9), (900, 1010), (300_000, 310_001), (310_001, 300_000)],
        *[(3 * MIB, 3 * MIB + 9), (3 * MIB + 5, 9 * MIB), (9 * MIB, 3 * MIB + 5)],
    ],
)
def test_resizing_moves_the_canary_and_leaks_none_of_it(heap, size, new_size):
    h = heap("rampart")
    block = h.fill(h.malloc(size), 7, size)
    block = h.realloc(block, new_size)
    kept, added = min(size, new_size), min(max(new_size - size, 0), 16)
    assert h.read(block + kept - 4, 4 + added) == bytes([7] * 4 + [0] * added)
    assert h.usable_size(block) == new_size
    assert stopped(h, ("fill", block + new_size, 0, 1), ("free", block))


@pytest.mark.parametrize("size", [17, 300_001, 3 * MIB + 5])
def test_resizing_checks_the_canary(heap, size):
    h = heap("rampart")
    block = h.malloc(size)
    h.flip(block + size)
    assert h.report("realloc", block, size + 1) == "heap overflow"


@pytest.mark.parametrize("size", [0, 24, 1000, 300_000, 3 * MIB])
def test_sized_delete_must_be_exact(heap, size):
    h = heap("rampart")
    h.free_sized(h.malloc(size), size)
    assert h.report("free_sized", h.malloc(size), size + 1) == "wrong size in delete"
    h = heap("rampart", sized_delete=0)
    assert h.report("free_sized", h.malloc(size), size + 1) is None


@pytest.mark.parametrize("size", [24, 40, 56, 72, 1000, 50_000])
def test_freed_slot_is_wiped(heap, size):
    def left_behind(**options):
        h = heap("rampart", **options)
        block = h.fill(h.malloc(size), 7, size)
        h.free(block)
        return {h.peek(block + at) for at in (*range(0, size, 8 + size // 50), size - 1)}

    assert (left_behind(), left_behind(wipe=0)) == ({0}, {7})


@pytest.mark.parametrize("size", [24, 40, 56, 72, 88, 248, 1000, 50_000])
def test_write_after_free_is_caught_wherever_it_lands(heap, size):
    def outcome(offset, **options):
        h = heap("rampart", patrol_after=0, **options)
        block = h.malloc(size)
        h.free(block)
        h.fill(block + offset, 1, 1)
        return h.report("churn", size, 100_000 // size * 40)

    for offset in {*range(0, size, max(16, size // 4)), size - 1}:
        assert outcome(offset) == "write after free"
    assert outcome(0, check_freed=0) is None


def test_patrol_finds_a_write_while_the_slot_is_still_held(heap):
    def outcome(**options):
        h = heap("rampart", **options)
        block = h.malloc(64)
        h.free(block)
        h.fill(block, 1, 1)
        return h.report("churn", 64, 330)

    assert (outcome(), outcome(patrol_after=0)) == ("write after free", None)


def test_write_to_a_slot_that_is_never_reused_is_caught(heap):
    h = heap("rampart")
    block, *others = h.many(4000, 300)
    h.free(block)
    h.fill(block, 1, 1)
    assert stopped(h, *[("free", other) for other in others]) == "write after free"


def reuse_delays(h, size, rounds):
    freed_at, delays = {}, []
    for now in range(rounds):
        block = h.malloc(size)
        if block in freed_at:
            delays.append(now - freed_at[block])
        freed_at[block] = now
        h.free(block)
    return delays


@pytest.mark.parametrize(("size", "held"), [(48, 2048), (1000, 512), (50_000, 32), (MIB, 128)])
def test_reuse_is_delayed_and_its_time_varies(heap, size, held):
    delays = reuse_delays(heap("rampart"), size, 2 * held + 200)
    assert min(delays) >= held // 2
    assert len(set(delays)) > 4
    h = heap("rampart", quarantine_kib=0, large_quarantine=0, shuffle=0)
    assert set(reuse_delays(h, size, 50)) == {1}


def test_neither_allocations_nor_the_end_of_a_thread_bring_a_slot_back(heap):
    h = heap("rampart")
    with h.thread():
        block = h.malloc(48)
        h.free(block)
    with h.thread():
        assert block not in h.many(48, 2000)


@pytest.mark.parametrize("size", [24, 40, 56, 72])
def test_no_pointer_into_a_tiny_slot_passes_for_its_start(heap, size):
    for offset in (1, *range(8, size + 8, 8)):
        h = heap("rampart", canary=0)
        block = max(h.many(size, 300), key=lambda each: each % (32 * KIB))
        assert h.report("free", block + offset) == "invalid free"


def test_placement_is_random(heap):
    def neighbours(**options):
        blocks = heap("rampart", **options).many(40, 500)
        return sum(abs(b - a) == 48 for a, b in itertools.pairwise(blocks))

    assert neighbours() < 40
    assert neighbours(shuffle=0) > 450


def test_an_address_serves_one_size_class(heap):
    h = heap("rampart", retain_kib=0, quarantine_kib=0)
    earlier = h.many(2000, 300)
    for block in earlier:
        h.free(block)
    assert not {block >> 15 for block in earlier} & {block >> 15 for block in h.many(3000, 300)}


@EACH_WAY_TO_GUARD
@pytest.mark.parametrize("size", [1000, 50_000, 300_000, 3 * MIB])
def test_guards_lie_on_both_sides(heap, page, way, size):
    h = heap("rampart", **way)
    for block in h.many(size, 200 if size == 1000 else 6)[::3]:
        reach = {4: 28, 16: 48, 64: 64}[page // KIB] * KIB if size == 1000 else page
        assert not all(h.readable(block - at) for at in range(page, reach + 1, page))
        assert not all(h.readable(block + size + at) for at in range(0, reach + page + 1, page))


@EACH_WAY_TO_GUARD
@pytest.mark.parametrize("size", [0, *PAGED_SIZES])
def test_empty_and_freed_large_blocks_are_inaccessible(heap, way, size):
    h = heap("rampart", **way)
    for _ in range(3):
        block = h.malloc(size)
        assert h.readable(block) == (size != 0)
        h.free(block)
        assert not h.readable(block)
        assert not h.readable(block + max(size - 1, 0))


@pytest.mark.native
@pytest.mark.parametrize("pages", [1, 7, 16])
def test_whole_pages_lie_exactly_between_guards(heap, page, tmp_path, pages):
    def tight(**options):
        h = heap("rampart", **options)
        blocks = [h.fill(block, 7, pages * page) for block in h.many(pages * page, 8)]
        found = not any(h.readable(b - 1) or h.readable(b + pages * page) for b in blocks)
        h.free(blocks[0])
        h.fill(blocks[0] + pages * page - 1, 1, 1)
        assert h.report("churn", pages * page, 400) == "write after free"
        return found

    h = heap("guarder", env={"ALLOCBENCH_COUNTERS": tmp_path / "counters"})
    h.many(30_000, 300)
    h.finish()
    has_markers = json.loads((tmp_path / "counters").read_text())["counters"]["guards_by_marker"]
    assert tight()
    assert tight(mapped_spans=0) == bool(has_markers)
    assert not tight(whole_pages=0)


def test_without_guards_pages_stay_accessible_but_come_back_clean(heap):
    h = heap("rampart", guards=0, large_quarantine=0)
    assert h.readable(h.malloc(0))
    block = h.malloc(MIB)
    h.free(block)
    h.fill(block, 7, 1)
    assert h.malloc(MIB) == block
    assert h.peek(block) == 0


def test_empty_block_with_an_alignment_is_inaccessible(heap):
    h = heap("rampart")
    for alignment in (64, 8 * KIB, 4 * MIB):
        block = h.memalign(alignment, 0)
        assert block
        assert (block % alignment, h.readable(block), h.usable_size(block)) == (0, 0, 0)
        h.free(block)


@pytest.mark.native
@pytest.mark.parametrize("method", ["auto", "mprotect"])
@pytest.mark.parametrize("size", [200_000, pytest.param(2 * MIB, marks=pytest.mark.full)])
def test_more_large_blocks_than_the_kernel_allows_mappings(heap, method, size):
    h = heap("rampart", guard_method=method)
    blocks = h.many(size, 70_000)
    assert all(blocks)
    assert mappings(h) < 42_000


def test_huge_addresses_go_round_a_circle(heap):
    delays = reuse_delays(heap("rampart"), 60 * MIB, 1500)
    assert len(delays) > 100
    assert min(delays) > 50
    assert reuse_delays(heap("rampart", large_quarantine=0, shuffle=0), 60 * MIB, 3) == [1, 1]


@pytest.mark.native
@pytest.mark.parametrize("size", [2000, 50_000, 300_000])
def test_freed_memory_goes_back_to_the_system(heap, size):
    h = heap("rampart")
    before = resident(h)
    blocks = [h.fill(h.malloc(size), 1, size) for _ in range(48 * MIB // size)]
    assert resident(h) > before + 45 * MIB
    for block in blocks:
        h.free(block)
    assert resident(h) < before + 4 * MIB


@pytest.mark.native
def test_program_that_cycles_stops_paying_for_its_slabs(heap, tmp_path):
    def opened(cycles, **options):
        file = tmp_path / f"{cycles}{len(options)}"
        h = heap("rampart", env={"ALLOCBENCH_COUNTERS": file}, **options)
        for _ in range(cycles):
            for block in h.many(9000, 600):
                h.free(block)
        h.finish()
        return json.loads(file.read_text())["counters"]["slabs_opened"]

    assert opened(8) - opened(4) < 20
    assert opened(8, retain_kib=0) - opened(4, retain_kib=0) > 500


def cycle(h, size, byte=7):
    block = h.fill(h.malloc(size), byte, size)
    h.free(block)
    return block


@pytest.mark.native
@pytest.mark.parametrize("way", [{}, {"mapped_spans": 0}], ids=["small_heap", "large_heap"])
@pytest.mark.parametrize("size", [300_001, 3 * MIB + 17])
@pytest.mark.parametrize("byte", [0, 7])
def test_pages_are_reused_but_not_their_addresses_or_contents(heap, page, way, size, byte):
    def faults(h):
        return int(Path(f"/proc/{h.process.pid}/stat").read_text().split()[9])

    def faults_of_cycles(**options):
        h = heap("rampart", huge_pages=0, **way, **options)
        freed = [cycle(h, size, byte) for _ in range(3)]
        before = faults(h)
        freed += [cycle(h, size, byte) for _ in range(20)]
        count = faults(h) - before
        block = h.malloc(size)
        assert not any(h.readable(old) or h.readable(old + size - 1) for old in freed)
        assert {h.peek(block + at) for at in (*range(0, size, size // 97), size - 1)} == {0}
        assert not h.readable(block - page)
        assert not h.readable(block + size + page)
        assert stopped(h, ("fill", block + size, 0, 1), ("free", block)) == "heap overflow"
        return count

    assert faults_of_cycles(retain_kib=0) >= 20 * (size // page)
    assert faults_of_cycles() < 100


@pytest.mark.native
def test_block_that_is_only_partly_used_passes_on_the_pages_that_it_has(heap, page):
    h = heap("rampart")
    for _ in range(4):
        block = h.fill(h.malloc(MIB), 7, MIB * 3 // 4)
        h.free(block)
    assert not any(h.readable(block + at) for at in range(0, MIB, page))
    before = resident(h)
    block = h.fill(h.malloc(MIB), 0, 1)
    assert {h.peek(block + at) for at in range(0, MIB, page)} == {0}
    h.fill(block, 7, MIB * 3 // 4)
    assert resident(h) - before < MIB // 4


@pytest.mark.native
def test_spare_pages_are_given_up(heap):
    def after(action):
        h = heap("rampart", huge_pages=0)
        before = resident(h)
        for _ in range(4):
            cycle(h, 16 * MIB)
        action(h)
        return (resident(h) - before) / MIB

    assert after(lambda h: None) > 15
    assert after(lambda h: h.trim()) < 2
    assert after(lambda h: [h.fill(block, 1, 60_000) for block in h.many(60_000, 100)]) < 9


@pytest.mark.parametrize("size", [24, 5000, 300_000])
def test_sampled_use_after_free_is_reported_at_once_with_stacks(heap, size):
    h = heap("rampart", sample=1)
    block = h.malloc(size)
    h.free(block)
    stop = h.death("peek", block + size - 1)
    assert (stop.kind, stop.address) == ("use after free", block + size - 1)
    _, allocated, freed = re.split(r"^(?:allocated|freed) by:\n", stop.stderr, flags=re.M)
    assert "puppet" in allocated
    assert "puppet" in freed
    assert allocated != freed


def test_sampled_blocks_touch_either_guard(heap, page):
    kinds = set()
    for seed in range(1, 9):
        h = heap("rampart", sample=1, seed=seed)
        block = h.malloc(32)
        kinds.add(h.report("peek", block + 32 if block % page else block - 1))
    assert kinds == {"heap overflow", "heap underflow"}


def test_one_allocation_in_n_is_sampled(heap, tmp_path):
    h = heap("rampart", sample=100, env={"ALLOCBENCH_COUNTERS": tmp_path / "counters"})
    h.churn(24, 100_000)
    h.finish()
    counters = json.loads((tmp_path / "counters").read_text())["counters"]
    assert 900 < counters["sampled_allocations"] < 1100
