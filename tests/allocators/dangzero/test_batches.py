"""Revocation in batches, and the window that it opens."""

import signal

import pytest


def test_object_is_revoked_when_the_batch_is_full_and_not_before(heap):
    h = heap("dangzero", batch=50)
    blocks = h.many(100, 120)
    for block in blocks[:98:2]:
        h.free(block)
    assert all(h.readable(block) for block in blocks)
    h.free(blocks[98])
    assert [h.readable(block) for block in blocks] == [0, 1] * 50 + [1] * 20
    assert h.report("peek", blocks[0]) == "use after free"


@pytest.mark.native
def test_larger_objects_end_a_batch_sooner_and_private_ones_never_wait(heap, backend, page):
    h = heap("dangzero", backend=backend, batch=16)
    private, *blocks = [h.malloc(3 * page), *h.many(1024, 4)]
    h.free(private)
    assert not h.readable(private)
    for block in blocks:
        assert h.readable(blocks[0])
        h.free(block)
    assert not any(h.readable(block) for block in blocks)


@pytest.mark.native
def test_waiting_object_reads_as_zero_and_no_new_object_gets_its_slot(heap, backend):
    h = heap("dangzero", backend=backend, batch=1000)
    block = h.malloc(100)
    h.fill(block, 0xA7, 100)
    h.free(block)
    for new in h.many(100, 300):
        h.fill(new, 0x11, 100)
    assert h.read(block, 100) == bytes(100)
    assert h.report("free", block) == "double free"


@pytest.mark.native
@pytest.mark.parametrize("ending", ["full batch", "exit"])
def test_write_to_a_waiting_object_is_reported_with_its_batch(heap, backend, ending):
    h = heap("dangzero", backend=backend, batch=10)
    block = h.malloc(100)
    h.free(block)
    h.fill(block + 57, 1, 1)
    said = h.finish() if ending == "exit" else h.death("churn", 100, 9).stderr
    assert said == f"allocbench: dangzero: write after free at {block + 57:#x}\n"
    assert h.process.wait() == -signal.SIGABRT


@pytest.mark.native
def test_fork_ends_the_batch(heap, backend):
    h = heap("dangzero", backend=backend, batch=1000)
    _, block = h.many(100, 2)
    h.free(block)
    with h.child():
        assert not h.readable(block)
    assert not h.readable(block)


@pytest.mark.native
@pytest.mark.usefixtures("views")
def test_view_that_dies_whole_is_revoked_by_moving_its_page_table(watched):
    h, process = watched(batch=1000, sample_every=5000)
    h.churn(100, 1000)
    blocks = h.many(100, 1000)
    for block in blocks:
        h.free(block)
    later = h.many(100, 3000)
    assert process.series()[-1]["recycled_views"] >= 5
    assert not any(h.readable(block) for block in blocks)
    assert all(h.readable(block) for block in later)
    assert not set(blocks) & set(later)


@pytest.mark.native
@pytest.mark.parametrize("batch", [1, 37, 4096])
def test_blocks_stay_intact_among_threads_and_reclaims(run, backend, batch):
    done = run("aliases.c", "threads", 500, backend=backend, batch=batch, watermark=3000)
    assert (done.said, done.stderr) == (["intact"], "")
    assert min(done.counters["reclaims"], done.counters["batches"]) >= 2


@pytest.mark.native
@pytest.mark.system
@pytest.mark.usefixtures("views")
def test_batches_make_a_system_call_for_fewer_than_one_free_in_twenty(
    heap, library, program, require, tmp_path
):
    log, preload = tmp_path / "log", f"LD_PRELOAD={library('dangzero')}"
    command = [require("strace"), "-o", log, "-E", preload, program("puppet.c")]
    h = heap("dangzero", command=command, batch=4096)
    h.churn(100, 30_000)
    h.finish()
    assert len(log.read_text().splitlines()) < 30_000 / 20
