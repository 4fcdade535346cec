"""What the heap holds, what it gives back, and how a block grows."""

import pytest

pytestmark = pytest.mark.native


@pytest.mark.usefixtures("views")
def test_dead_aliases_cost_under_a_byte_each_and_no_page_tables(watched):
    def cost(compress):
        h, process = watched(compress=compress, sample_every=100_000)
        h.churn(100, 100_000)
        tables = process.kib("VmPTE")
        h.churn(100, 100_000)
        tables = (process.kib("VmPTE") - tables) * 1024
        first, second = process.series()
        return tables / 100_000, (second["metadata_bytes"] - first["metadata_bytes"]) / 100_000

    assert max(cost(1)) < 1
    assert min(cost(0)) > 7


def test_pages_whose_aliases_are_all_revoked_still_count_as_memory(watched, backend):
    h, process = watched(backend=backend, sample_every=1000)
    h.churn(100, 1000)
    held = process.series()[-1]["heap_bytes"] / 1024
    assert process.kib("Pss_Shmem") == pytest.approx(held, rel=0.01)


@pytest.mark.parametrize("batch", [0, 1000])
def test_trim_returns_empty_rows_and_keeps_their_aliases_revoked(run, backend, batch):
    done = run("holdings.c", "thin_out", 1000, 20_000, backend=backend, batch=batch)
    full, trimmed, readable, first, second = map(int, done.said)
    assert (done.status, done.stderr) == (0, "")
    assert full > 20_000
    assert trimmed < full / 8
    assert (readable, first, second) == (0, 1, 0)


@pytest.mark.parametrize("batch", [0, 1000])
@pytest.mark.parametrize(("size", "rounded"), [(100, 112), (65_536, 65_536), (8 << 20, 8 << 20)])
def test_mallinfo_counts_exactly_the_live_objects(run, size, rounded, batch):
    done = run("holdings.c", "count", size, 50, batch=batch)
    assert [int(word) for word in done.said] == [50 * rounded, 25 * rounded, 0]


def test_large_block_moves_without_being_copied_and_leaves_a_revoked_alias(watched):
    h, process = watched()
    block = h.malloc(64 << 20)
    h.fill(block + 12345, 0xA7, 1)
    moved = h.realloc(block, 128 << 20)
    assert (h.peek(moved + 12345), h.peek(moved + (100 << 20))) == (0xA7, 0)
    assert process.kib("RssAnon") < 16 << 10
    assert h.report("peek", block + 12345) == "use after free"


@pytest.mark.parametrize(("limit", "most_kib"), [(None, None), (256 << 20, 2048)])
def test_dead_private_rows_are_not_charged_under_a_data_limit(run, limit, most_kib):
    done = run("holdings.c", "survive", 16_384, 3000, data_limit=limit)
    charged = int(done.said[0])
    assert charged < most_kib if limit else charged > 20_000
