"""Aliases, their revocation, and the two back ends."""

import re
import signal
import subprocess

import pytest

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


def test_use_after_free_is_reported_at_once(heap, size):
    h = heap("dangzero")
    before, block, after = h.many(size, 3)
    h.free(block)
    assert (h.readable(before + size - 1), h.readable(block), h.readable(after)) == (1, 0, 1)
    stop = h.death("peek", block + size - 1)
    assert stop.stderr == f"allocbench: dangzero: use after free at {block + size - 1:#x}\n"


@pytest.mark.native
def test_write_is_reported_long_after_the_free(heap, backend, size):
    h = heap("dangzero", backend=backend)
    block = h.malloc(size)
    with h.thread():
        h.free(block)
    h.churn(size, 1000)
    assert h.report("fill", block, 0, 1) == "use after free"


@pytest.mark.native
def test_every_free_in_a_threaded_program_revokes_before_it_returns(heap, backend):
    h = heap("dangzero", backend=backend)
    blocks = h.many(100, 200)
    with h.thread():
        for block, neighbour in zip(blocks[::2], blocks[1::2], strict=True):
            h.free(block)
            assert (h.readable(block), h.readable(neighbour)) == (0, 1)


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
def test_page_aligned_objects_are_private_memory(watched, page):
    h, process = watched()
    aligned, plain = h.memalign(page, page), h.malloc(page)
    mappings = re.findall(r"^(\w+)-(\w+) ...(.)", process.maps(), re.MULTILINE)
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
def test_views_add_no_mapping_for_an_object_and_the_fallback_adds_one(watched, backend):
    h, process = watched(backend=backend)
    before = process.maps().count("\n")
    for block in h.many(100, 2000)[::2]:
        h.free(block)
    added = process.maps().count("\n") - before
    assert added < 50 if backend == "views" else added >= 1000


@pytest.mark.native
@pytest.mark.system
def test_views_make_about_one_system_call_for_an_object_and_the_fallback_three(
    heap, library, program, backend, require, tmp_path
):
    log, preload = tmp_path / "log", f"LD_PRELOAD={library('dangzero')}"
    command = [require("strace"), "-o", log, "-E", preload, program("puppet.c")]
    h = heap("dangzero", command=command, backend=backend)
    h.churn(100, 3000)
    h.finish()
    each = len(log.read_text().splitlines()) / 3000
    assert each == pytest.approx(1 if backend == "views" else 3, abs=0.2)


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


# The paper's settings


@pytest.mark.native
def test_padding_takes_room_that_the_program_does_not_get(heap):
    plain, padded = heap("dangzero"), heap("dangzero", padding=8)
    assert [plain.usable_size(plain.malloc(size)) for size in (24, 32)] == [32, 32]
    assert [padded.usable_size(padded.malloc(size)) for size in (24, 32)] == [24, 40]


@pytest.mark.native
@pytest.mark.parametrize(("preset", "backed"), [("default", False), ("paper", True)])
def test_paper_preset_pads_backs_every_page_and_reclaims_at_exit(watched, preset, backed):
    h, process = watched(preset=preset)
    before = process.kib("RssAnon")
    h.many(200 << 10, 10)
    h.realloc(h.malloc(1 << 20), 4 << 20)
    assert (process.kib("RssAnon") - before >= 2000 + 4096) == backed
    assert h.usable_size(h.malloc(32)) == (40 if backed else 32)
    h.finish()
    assert process.series()[-1]["reclaims"] == backed
