"""Separate heaps for the parent and the child of a fork."""

import pytest

SIZES = [1, 100, 3000, 7000, 200_000, 5 << 20]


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
