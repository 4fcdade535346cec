"""Arm's memory tagging, on a processor that qemu-user emulates."""

import platform
import signal

import pytest

MIB = 1 << 20
SIZES = [1, 16, 24, 40, 1000, 4096, 50_000, 300_001, 5 * MIB + 17]
ADDRESS = (1 << 56) - 1


@pytest.fixture
def tagged(heap, target):
    if not target.emulator:
        h = heap("rampart", tagging="sync")
        if h.malloc(16) <= ADDRESS:
            pytest.skip(f"this {platform.machine()} processor has no memory tagging")
    return lambda **options: heap("rampart", **{"tagging": "sync"} | options)


def traps(h, *call):
    stop = h.death(*call)
    return stop is not None and stop.status == -signal.SIGSEGV


@pytest.mark.native
@pytest.mark.skipif(platform.machine() == "aarch64", reason="this processor may have tagging")
def test_other_hardware_says_so_once_and_keeps_its_canaries(heap):
    h = heap("rampart", tagging="sync")
    block = h.malloc(32)
    h.flip(block + 32)
    lines = h.death("free", block).stderr.splitlines()
    assert "has no memory tagging" in lines[0]
    assert lines[1] == f"allocbench: rampart: heap overflow at {block:#x}"


@pytest.mark.parametrize("size", SIZES)
def test_stray_accesses_trap_at_once(tagged, size):
    for offset in (-1, (size + 15) // 16 * 16, None):
        h = tagged()
        block = sorted(h.many(size, 200 if size < 100 else 3), key=ADDRESS.__and__)[1]
        assert (h.peek(block), h.peek(block + size - 1)) == (0, 0)
        if offset is None:
            h.free(block)
        assert traps(h, "peek", block + (offset or 0)), offset


def test_neighbours_differ_and_a_slot_never_repeats_its_tag(tagged):
    h, latest, reuses = tagged(quarantine_kib=0), {}, 0
    for _ in range(4):
        tags = {block & ADDRESS: block >> 56 for block in h.many(24, 200)}
        assert len(set(tags.values()) - {0}) > 12
        assert all(tags.get(address + 32) != tag for address, tag in tags.items())
        assert all(latest.get(address) != tag for address, tag in tags.items())
        reuses += len(latest.keys() & tags.keys())
        latest |= tags
        for address, tag in tags.items():
            h.free(tag << 56 | address)
    assert reuses > 200


def test_stale_pointer_cannot_free_the_next_block_in_its_slot(tagged):
    h = tagged(quarantine_kib=0, shuffle=0)
    stale = h.malloc(100)
    h.free(stale)
    assert stale & ADDRESS in [block & ADDRESS for block in h.many(100, 100)]
    assert h.report("free", stale) == "double free"


@pytest.mark.parametrize("size", [17, 300_001])
def test_overflow_within_the_last_granule_meets_a_canary(tagged, size):
    h = tagged()
    block = h.malloc(size)
    h.flip(block + size)
    assert h.report("free", block) == "heap overflow"


@pytest.mark.parametrize(
    ("old", "new"), [(1000, 900), (900, 1000), (300_001, 300_100), (5 * MIB + 1, 9 * MIB + 1)]
)
def test_tags_follow_realloc(tagged, old, new):
    h = tagged()
    block = h.realloc(h.fill(h.malloc(old), 7, old), new)
    assert h.peek(block + min(old, new) - 1) == 7
    assert h.peek(block + new - 1) == (7 if new < old else 0)
    assert traps(h, "peek", block + (new + 15) // 16 * 16)


def test_tagging_works_with_the_strict_preset(tagged):
    h = tagged(preset="strict", sweep_least_kib=64, sweep_percent=0, quarantine_kib=0)
    holder, block = h.many(100, 2)
    for index, byte in enumerate(block.to_bytes(8, "little")):
        h.fill(holder + index, byte, 1)
    h.free(block)
    h.churn(100, 1500)
    assert block & ADDRESS not in [new & ADDRESS for new in h.many(100, 1000)]
    assert h.report("fill", holder, 0, 101) == "heap overflow"


def test_asynchronous_trap_comes_by_the_next_system_call(tagged):
    h = tagged(tagging="async")
    assert traps(h, "fill", h.malloc(32) + 32, 1, 1)
