"""The DangZero-like allocator's mechanisms, on both back ends."""

import json
import os
import re
import resource
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

SIZES = [1, 100, 3000, 7000, 200_000, 5 << 20]
PLACES = ["global", "stack", "heap", "thread_stack", "thread_register"]
FURTHER_PLACES = ["thread_local", "large_block", "mapping", "shared_mapping", "read_only"]


@dataclass
class Outcome:
    status: int
    said: list
    stderr: str
    series: list

    @property
    def counters(self):
        return self.series[-1]


@pytest.fixture
def run(library, program, target, tmp_path):
    """run(source, arguments..., option=value...) runs one of programs/ to its end."""

    def run(source, *arguments, address_limit=None, **options):
        built = program(source, compiler=target.compiler)
        command, env = target.preloaded(library("dangzero", **target.cmake), built)
        file = tmp_path / "counters"
        file.write_text("")
        env |= {f"DANGZERO_{name.upper()}": str(value) for name, value in options.items()}
        done = subprocess.run(
            [*command, *map(str, arguments)],
            env=env | {"ALLOCBENCH_COUNTERS": file},
            input="",
            capture_output=True,
            text=True,
            timeout=600,
            preexec_fn=address_limit
            and (lambda: resource.setrlimit(resource.RLIMIT_AS, (address_limit, address_limit))),
        )
        return Outcome(done.returncode, done.stdout.split(), done.stderr, series_in(file))

    return run


def series_in(file):
    return [json.loads(line)["counters"] for line in file.read_text().splitlines()]


@pytest.fixture
def has_views(run):
    return bool(run("puppet.c").counters["uses_views"])


@pytest.fixture
def views(has_views):
    if not has_views:
        pytest.skip("needs guard markers on shared memory (Linux 6.15)")


@pytest.fixture(params=["views", "mappings"])
def backend(request):
    if request.param == "views":
        request.getfixturevalue("views")
    return request.param


def proc(h, file):
    return Path(f"/proc/{h.process.pid}/{file}").read_text()


def kib(h, file, field):
    return int(re.search(rf"^{field}:\s+(\d+)", proc(h, file), re.MULTILINE)[1])


# Aliases


def test_objects_have_pages_of_their_own_over_shared_physical_pages(heap, page):
    h = heap("dangzero")
    blocks = h.many(64, 200)
    assert len({block // page for block in blocks}) == len(blocks)
    second = next(block for block in blocks if block % page == 64)
    h.fill(second, 0xA7, 64)
    assert sum(h.peek(block - block % page + 64) == 0xA7 for block in blocks) > 1


@pytest.mark.native
def test_physical_slot_is_reused_while_its_alias_is_not(heap, backend):
    h = heap("dangzero", backend=backend, zero=0)
    block = h.malloc(100)
    h.fill(block, 0xA7, 100)
    h.free(block)
    (heir,) = (new for new in h.many(100, 100) if h.peek(new) == 0xA7)
    assert heir != block
    assert h.report("peek", block) == "use after free"


@pytest.mark.parametrize("size", SIZES)
def test_use_after_free_is_reported_at_once(heap, size):
    h = heap("dangzero")
    before, block, after = h.many(size, 3)
    h.free(block)
    assert (h.readable(before + size - 1), h.readable(block), h.readable(after)) == (1, 0, 1)
    stop = h.death("peek", block + size - 1)
    assert stop.stderr == f"allocbench: dangzero: use after free at {block + size - 1:#x}\n"


@pytest.mark.native
@pytest.mark.parametrize("size", SIZES)
def test_write_is_reported_long_after_the_free(heap, backend, size):
    h = heap("dangzero", backend=backend)
    block = h.malloc(size)
    with h.thread():
        h.free(block)
    h.churn(size, 1000)
    assert h.report("fill", block, 0, 1) == "use after free"


@pytest.mark.native
def test_without_revocation_a_use_after_free_goes_through(heap, backend):
    h = heap("dangzero", backend=backend, revoke=0)
    block = h.malloc(100)
    h.free(block)
    assert h.report("peek", block) is None
    assert h.report("free", block) == "double free"


@pytest.mark.native
def test_pointer_from_before_a_moving_realloc_faults(heap):
    h = heap("dangzero")
    block = h.malloc(100)
    assert h.realloc(block, 101) == block
    assert h.realloc(block, 1000) != block
    assert h.report("peek", block) == "use after free"


@pytest.mark.native
def test_other_faults_are_not_called_a_use_after_free(heap):
    for offset in (None, 1 << 30):
        h = heap("dangzero")
        address = h.malloc(100) + offset if offset else 8
        assert h.death("peek", address).status == -signal.SIGSEGV


@pytest.mark.native
def test_locked_memory_is_revoked_too(run, backend):
    done = run("aliases.c", "use_locked_after_free", 100, backend=backend)
    assert (done.status, "use after free" in done.stderr) == (-signal.SIGABRT, True)


@pytest.mark.parametrize("zero", [0, 1])
def test_objects_are_zeroed_on_free(heap, zero):
    h = heap("dangzero", zero=zero)
    block = h.malloc(100)
    h.fill(block, 0xA7, 100)
    h.free(block)
    assert any(h.peek(new + 99) for new in h.many(100, 100)) != zero


@pytest.mark.native
def test_page_aligned_objects_are_private_memory(heap, page):
    h = heap("dangzero")
    aligned, plain = h.memalign(page, page), h.malloc(page)
    mappings = re.findall(r"^(\w+)-(\w+) ...(.)", proc(h, "maps"), re.MULTILINE)
    sharing = {range(int(start, 16), int(end, 16)): kind for start, end, kind in mappings}
    assert [k for block in (aligned, plain) for at, k in sharing.items() if block in at] == [
        "p",
        "s",
    ]
    h.free(aligned)
    assert h.report("peek", aligned) == "use after free"


# Back ends


def test_back_end_is_chosen_by_whether_markers_work(run, has_views, target, program):
    probe = program("shared_markers.c", compiler=target.compiler)
    faults = subprocess.run([*target.emulator, probe], capture_output=True).returncode == 0
    assert has_views == faults
    assert not run("puppet.c", backend="mappings").counters["uses_views"]
    assert not run("puppet.c", guard_method="mprotect").counters["uses_views"]


def test_views_are_refused_in_one_line_where_markers_do_not_work(run):
    done = run("puppet.c", backend="views", guard_method="mprotect")
    assert (done.status, done.stderr.count("\n")) == (71, 1)
    assert "backend=views needs guard markers" in done.stderr


@pytest.mark.native
def test_views_add_no_mapping_for_an_object_and_the_fallback_adds_one(heap, backend):
    h = heap("dangzero", backend=backend)
    before = proc(h, "maps").count("\n")
    for block in h.many(100, 2000)[::2]:
        h.free(block)
    added = proc(h, "maps").count("\n") - before
    assert added < 50 if backend == "views" else added >= 1000


@pytest.mark.native
def test_views_make_about_one_system_call_for_an_object_and_the_fallback_two(
    heap, library, program, backend, require, tmp_path
):
    log, preload = tmp_path / "log", f"LD_PRELOAD={library('dangzero')}"
    command = [require("strace"), "-o", log, "-E", preload, program("puppet.c")]
    h = heap("dangzero", command=command, backend=backend)
    h.churn(100, 3000)
    h.finish()
    each = len(log.read_text().splitlines()) / 3000
    assert each == pytest.approx(1 if backend == "views" else 2, abs=0.15)


@pytest.mark.native
@pytest.mark.usefixtures("views")
@pytest.mark.parametrize("count", [150_000, pytest.param(5_000_000, marks=pytest.mark.full)])
def test_views_hold_millions_of_live_objects(run, count):
    done = run("aliases.c", "live", count)
    assert (done.status, done.stderr, int(done.said[0])) == (0, "", count)
    assert int(done.said[1]) < 1000 + count / 300
    assert done.counters["unprotected_objects"] == 0


@pytest.mark.native
def test_program_may_close_every_descriptor(run, backend):
    assert run("aliases.c", "without_descriptors", 3000, backend=backend).said[0] == "3000"


# The reclaimer


def fates(run, place, size=100, **options):
    done = run("dangling.c", place, size, **{"watermark": 500} | options)
    assert (done.status, done.stderr) == (0, "")
    return done.said


@pytest.mark.native
@pytest.mark.parametrize("place", PLACES + FURTHER_PLACES)
def test_dangling_pointer_keeps_its_alias(run, backend, place):
    assert fates(run, place, backend=backend) == ["kept", "reused"]


@pytest.mark.parametrize(
    "place",
    [pytest.param(p, marks=[] if p == "thread_register" else pytest.mark.full) for p in PLACES],
)
def test_dangling_pointer_keeps_its_alias_on_every_architecture(run, place):
    assert fates(run, place, watermark=1500) == ["kept", "reused"]


@pytest.mark.native
def test_reclaimer_works_once_the_main_thread_has_ended(run):
    assert fates(run, "global_without_main_thread") == ["kept", "reused"]


@pytest.mark.native
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to change user")
def test_reclaimer_works_after_a_change_of_user(run):
    assert fates(run, "global_as_other_user", watermark=1500) == ["kept", "reused"]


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
def test_counters_show_the_alias_space_growing_and_being_reclaimed(heap, tmp_path):
    def series(name, **options):
        env = {"ALLOCBENCH_COUNTERS": tmp_path / name}
        h = heap("dangzero", sample_every=500, env=env, **options)
        h.churn(100, 10_000)
        h.finish()
        return series_in(tmp_path / name)

    never = series("never", watermark=0)
    assert [point["alias_pages"] for point in never[:-1]] == list(range(500, 10_001, 500))
    assert all(point["alias_pages"] == point["allocations"] for point in never)
    often = series("often", watermark=1000)[-1]
    assert often["reclaims"] == 10
    assert 1000 <= often["alias_pages_peak"] < 1100
    assert often["reclaimed_pages"] + often["alias_pages"] == 10_000
    assert min(often["pause_ns"], often["scanned_bytes"]) > 0
    assert series("once", watermark=0, reclaim_at_exit=1)[-1]["reclaims"] == 1


@pytest.mark.native
@pytest.mark.usefixtures("views")
def test_dead_aliases_cost_under_a_byte_each_and_no_page_tables(heap, tmp_path):
    def cost(compress):
        file = tmp_path / str(compress)
        h = heap(
            "dangzero", compress=compress, env={"ALLOCBENCH_COUNTERS": file}, sample_every=100_000
        )
        h.churn(100, 100_000)
        tables = kib(h, "status", "VmPTE")
        h.churn(100, 100_000)
        tables = (kib(h, "status", "VmPTE") - tables) * 1024
        first, second = series_in(file)
        return tables / 100_000, (second["metadata_bytes"] - first["metadata_bytes"]) / 100_000

    assert max(cost(1)) < 1
    assert min(cost(0)) > 7


@pytest.mark.native
def test_pages_whose_aliases_are_all_revoked_still_count_as_memory(heap, backend, tmp_path):
    env = {"ALLOCBENCH_COUNTERS": tmp_path / "counters"}
    h = heap("dangzero", backend=backend, sample_every=1000, env=env)
    h.churn(100, 1000)
    held = series_in(tmp_path / "counters")[-1]["heap_bytes"] / 1024
    assert kib(h, "smaps_rollup", "Pss_Shmem") == pytest.approx(held, rel=0.01)


# Fork


@pytest.mark.parametrize("threaded", [False, True])
def test_parent_and_child_have_separate_heaps(heap, threaded):
    h = heap("dangzero")
    if threaded:
        with h.thread():
            pass
    blocks = [h.malloc(size) for size in SIZES]
    freed = [h.malloc(size) for size in SIZES]
    for block, dead in zip(blocks, freed, strict=True):
        h.fill(block, 1, 1)
        h.free(dead)
    with h.child():
        assert [h.peek(block) for block in blocks] == [1] * len(SIZES)
        assert not any(h.readable(dead) for dead in freed)
        for block in blocks:
            h.fill(block, 2, 1)
        with h.child():
            assert [h.peek(block) for block in blocks] == [2] * len(SIZES)
        for block in blocks:
            h.free(block)
        assert not any(h.readable(block) for block in blocks)
    assert [h.peek(block) for block in blocks] == [1] * len(SIZES)


@pytest.mark.native
@pytest.mark.parametrize("spare_descriptors", [1, 0])
def test_writes_before_fork_returns_stay_on_their_side(run, backend, spare_descriptors):
    done = run("aliases.c", "fork_early_writes", spare_descriptors, backend=backend)
    assert (done.said, done.stderr) == (["parent", "locked", "0"], "")


# Limits, in the manifest's order


def test_fallback_says_once_that_it_has_stopped_revoking(run):
    done = run("aliases.c", "live", 3000, backend="mappings", max_mappings=900)
    assert (done.said[0], done.stderr.count("\n")) == ("3000", 1)
    assert "note: the budget of mappings for single objects has run out" in done.stderr
    assert done.counters["unprotected_objects"] >= 3000 - 600


def test_fallback_can_give_null_instead(run):
    done = run("aliases.c", "live", 3000, backend="mappings", max_mappings=900, at_limit="fail")
    assert (done.said[0], done.said[2], done.stderr) == ("600", "1", "")
    assert done.counters["unprotected_objects"] == 0


@pytest.mark.native
@pytest.mark.usefixtures("views")
def test_views_give_null_and_one_line_at_their_limit(run):
    done = run("aliases.c", "live", 100_000, max_mappings=100)
    assert (int(done.said[0]) < 100_000, done.said[2]) == (True, "1")
    assert done.stderr.count("\n") == 1
    assert done.counters["mappings_peak"] <= 100


@pytest.mark.native
@pytest.mark.usefixtures("views")
def test_shortage_of_mappings_starts_the_reclaimer_early(run):
    done = run("aliases.c", "survivors", 100_000, max_mappings=300)
    assert (done.said, done.stderr) == (["100000"], "")
    never = run("aliases.c", "survivors", 100_000, max_mappings=300, watermark=0)
    assert int(never.said[0]) < 100_000


@pytest.mark.native
def test_shortage_of_addresses_starts_the_reclaimer_or_gives_null(run):
    done = run("aliases.c", "survivors", 40_000, address_limit=64 << 20)
    assert (done.said, done.counters["reclaims"] > 0) == (["40000"], True)
    never = run("aliases.c", "survivors", 40_000, address_limit=64 << 20, watermark=0)
    assert (never.status, int(never.said[0]) < 40_000) == (0, True)


@pytest.mark.native
@pytest.mark.parametrize(
    ("obstacle", "watermark"),
    [("no_descriptors", 500), pytest.param("deaf_thread", 4000, marks=pytest.mark.full)],
)
def test_reclaimer_that_cannot_see_everything_says_so_and_reuses_nothing(run, obstacle, watermark):
    done = run("dangling.c", obstacle, 100, watermark=watermark)
    assert (done.status, done.said[0], done.stderr.count("\n")) == (0, "kept", 1)
    assert "note: the reclaimer could not" in done.stderr


@pytest.mark.native
def test_child_without_room_for_its_copy_ends_with_one_line(run):
    done = run("aliases.c", "fork_without_room", 1000)
    assert (done.said, done.stderr.count("\n")) == (["71"], 1)


@pytest.mark.native
def test_fork_on_a_stack_in_shared_pages_is_refused_in_one_line(run, page):
    assert run("aliases.c", "fork_on_heap_stack", 16 * page).said == ["0"]
    done = run("aliases.c", "fork_on_heap_stack", 2 * page)
    assert (done.status, done.said, done.stderr.count("\n")) == (71, [], 1)
