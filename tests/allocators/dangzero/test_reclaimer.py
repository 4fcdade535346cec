"""The reclaimer, which makes an alias available again once nothing points to it."""

import os

import pytest

PLACES = ["global", "stack", "heap", "thread_stack"]
FURTHER_PLACES = [
    "thread_local",
    "large_block",
    "mapping",
    "shared_mapping",
    "shared_among_aliases",
]
PROTECTED_PLACES = [
    *("read_only", "read_only_shared", "no_access", "no_access_shared", "no_access_block"),
    "no_access_beside_reservation",
]


def fates(run, place, size=100, *more, **options):
    done = run("dangling.c", place, size, *more, **{"watermark": 500} | options)
    assert (done.status, done.stderr) == (0, "")
    return done.said


@pytest.mark.native
@pytest.mark.parametrize("place", [*PLACES, "thread_register", *FURTHER_PLACES])
def test_dangling_pointer_keeps_its_alias(run, backend, place):
    assert fates(run, place, backend=backend) == ["kept", "reused"]


@pytest.mark.parametrize(
    "place",
    ["thread_register", *(pytest.param(p, marks=pytest.mark.full) for p in [*PLACES, "no_access"])],
)
def test_dangling_pointer_keeps_its_alias_on_every_architecture(run, place):
    # Aliases are reused in whole groups of pages, so one kept neighbour holds the victim back too.
    # Under emulation the control fails for some bases of the heap, and so it may try several.
    for seed in range(1, 5):
        while_held, once_dropped = fates(run, place, watermark=1500, seed=seed)
        assert while_held == "kept"
        if once_dropped == "reused":
            break
    assert once_dropped == "reused"


@pytest.mark.native
def test_reclaimer_works_once_the_main_thread_has_ended(run):
    assert fates(run, "global_without_main_thread") == ["kept", "reused"]


@pytest.mark.native
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to change user")
@pytest.mark.parametrize("place", ["global", "read_only", "no_access_beside_reservation"])
def test_reclaimer_works_after_a_change_of_user(run, place):
    assert fates(run, place, 100, "other_user", watermark=1500) == ["kept", "reused"]


@pytest.mark.native
def test_alias_is_reused_only_after_the_watermark(run, backend):
    assert fates(run, "nowhere", backend=backend)[0] == "reused"
    assert fates(run, "nowhere", backend=backend, watermark=0) == ["kept", "kept"]
    assert fates(run, "nowhere", backend=backend, watermark=9000) == ["kept", "reused"]


@pytest.mark.native
@pytest.mark.parametrize("pages", [2, 10, 200])
def test_pointer_to_the_last_byte_keeps_every_page(run, backend, page, pages):
    assert fates(run, "last_byte", pages * page, backend=backend) == ["kept", "reused"]


@pytest.mark.native
def test_zeroing_stops_a_freed_object_from_keeping_another(run):
    assert fates(run, "freed_block")[0] == "reused"
    assert fates(run, "freed_block", zero=0)[0] == "kept"


@pytest.mark.native
def test_kept_alias_still_faults_after_its_view_is_reused(heap, backend, page):
    h = heap("dangzero", backend=backend, watermark=200)
    holder, *blocks = h.many(100, 20)
    h.fill(holder, 0, 100)
    for index, byte in enumerate(blocks[5].to_bytes(8, "little")):
        h.fill(holder + index, byte, 1)
    for block in blocks:
        h.free(block)
    h.churn(100, 200 - len(blocks))
    assert {new // page for new in h.many(100, 300)} >= {blocks[4] // page, blocks[6] // page}
    assert h.report("peek", blocks[5]) == "use after free"


def test_threads_come_and_go_across_reclaims(run, target):
    done = run("aliases.c", "threads", 100 if target.emulator else 1000, watermark=700)
    assert (done.said, done.stderr) == (["intact"], "")
    assert done.counters["reclaims"] >= 2


@pytest.mark.native
@pytest.mark.parametrize("place", PROTECTED_PLACES)
def test_pointer_in_a_protected_page_keeps_its_alias(run, place):
    assert fates(run, place) == ["kept", "reused"]


@pytest.mark.native
def test_counters_show_the_alias_space_growing_and_being_reclaimed(watched):
    def series(**options):
        h, process = watched(sample_every=500, **options)
        h.churn(100, 10_000)
        h.finish()
        return process.series()

    never = series(watermark=0)
    assert [point["alias_pages"] for point in never[:-1]] == list(range(500, 10_001, 500))
    assert all(point["alias_pages"] == point["allocations"] for point in never)
    often = series(watermark=1000)[-1]
    assert often["reclaims"] == 10
    assert 1000 <= often["alias_pages_peak"] < 1100
    assert often["reclaimed_pages"] + often["alias_pages"] == 10_000
    assert min(often["pause_ns"], often["scanned_bytes"]) > 0
    assert series(watermark=0, reclaim_at_exit=1)[-1]["reclaims"] == 1
