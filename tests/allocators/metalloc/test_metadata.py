"""The meta-page table, and the functions of the public header."""

import json
import re
import shutil
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[3] / "allocators/metalloc"
PROGRAMS = Path(__file__).parents[1] / "programs/metalloc"
FORMATS = pytest.mark.parametrize(
    "options",
    [{}, {"metadata_bytes": 1}, {"bounds": 0}, {"metadata_bytes": 1, "bounds": 0}, {"dynamic": 1}],
    ids=lambda options: ",".join(f"{k}={v}" for k, v in options.items()) or "default",
)
native = pytest.mark.native


# The table


@native
@pytest.mark.parametrize("size", [1, 8])
def test_one_word_of_the_table_leads_to_the_entry(run, objects, size):
    assert run(objects, "by_hand", metadata_bytes=size, bounds=0).passed() == [str(size)]
    assert run(objects, "by_hand", metadata_bytes=size).passed() == [str(size + 2)]


@native
def test_each_size_has_the_largest_alignment_and_few_entries(run, objects):
    expected = {16: "16,1", 48: "16,3", 64: "64,1", 112: "16,7", 1280: "256,5", 4096: "4096,1"}
    expected |= {28672: "4096,7", 28673: "4096,1", 50_000_000: "4096,1"}
    assert run(objects, "layout", *expected).passed() == list(expected.values())
    every = run(objects, "layout", *range(16, 30_000, 16)).passed()
    assert max(int(each.split(",")[1]) for each in every) == 7


def test_page_keeps_its_alignment_class_until_it_is_released(run, objects):
    run(objects, "pages_change_class").passed()


@native
def test_entries_hold_1_or_8_bytes(run, objects):
    assert run(objects, "widest_value", metadata_bytes=1).passed() == ["0", "ff"]
    assert run(objects, "widest_value", metadata_bytes=8).passed() == ["1", "f" * 16]


def test_dynamic_node_shares_its_objects_life(run, objects):
    run(objects, "nodes", dynamic=1, node_bytes=40).passed()
    assert "node != NULL" in run(objects, "nodes").stderr


@native
def test_dynamic_metadata_needs_8_byte_entries(run, objects):
    done = run(objects, "nodes", dynamic=1, metadata_bytes=1)
    assert done.returncode == 71
    assert re.fullmatch(r"allocbench: metalloc: error: .*needs metadata_bytes=8.*\n", done.stderr)


@native
def test_tracking_off_is_the_same_heap_without_a_table(run, objects, heap, tmp_path):
    def offsets(tracking):
        counters = tmp_path / str(tracking)
        h = heap("metalloc", tracking=tracking, env={"ALLOCBENCH_COUNTERS": counters})
        blocks = [h.malloc(size * 37 % 50_000) for size in range(2000)]
        h.finish()
        slices = json.loads(counters.read_text())["counters"]["table_slices"]
        assert bool(slices) == bool(tracking)
        return [block - blocks[0] for block in blocks]

    assert offsets(0) == offsets(1)
    run(objects, "nothing_is_tracked", tracking=0, dynamic=1).passed()
    assert run(objects, "nothing_is_tracked").returncode == 1


@native
def test_tracking_works_in_64_mib_of_address_space(run, objects):
    for scenario in ("heap_objects", "globals"):
        run(objects, scenario, limit=64 << 20).passed()


# The public header


@native
@FORMATS
def test_heap_metadata_from_every_interior_pointer(run, objects, options):
    run(objects, "heap_objects", **options).passed()


@native
@FORMATS
def test_metadata_follows_realloc(run, objects, options):
    run(objects, "resized", **options).passed()
    run(objects, "shrunk_mapping", **options).passed()


@native
def test_program_linked_with_one_build_runs_under_another(run, objects, metalloc, tmp_path):
    other = shutil.copy(metalloc, tmp_path)
    for scenario in ("heap_objects", "globals"):
        run(objects, scenario, env={"LD_PRELOAD": other}).passed()


def test_any_other_pointer_is_untracked(run, objects):
    run(objects, "untracked").passed()


@native
@FORMATS
def test_metadata_across_threads_and_fork(run, objects, options):
    run(objects, "threads_and_fork", **options).passed()


@native
@FORMATS
def test_globals_without_the_pass(run, objects, options):
    run(objects, "globals", **options).passed()


def test_heap_and_globals_at_every_page_size(run, objects):
    for scenario in ("resized", "globals"):
        run(objects, scenario).passed()


@pytest.mark.parametrize(("flags", "found"), [((), "all"), (("-s",), "exported")])
def test_globals_of_a_dlopened_library(run, objects, program, target, flags, found):
    opened = program("metalloc/library.c", "-shared", "-fPIC", *flags, compiler=target.compiler)
    run(objects, "opened_library", opened, found).passed()


@native
def test_paper_preset_tracks_8_byte_entries_and_checks_nothing(run, objects, heap):
    assert run(objects, "by_hand", preset="paper").passed() == ["8"]
    assert run(objects, "by_hand", preset="paper", metadata_bytes=1).passed() == ["1"]
    h = heap("metalloc", preset="paper")
    assert h.report("fill", h.malloc(100), 1, 101) is None


@native
def test_lookup_benchmark_uses_the_table_or_else_a_tree(run, program):
    lookup = program(FOLDER.parents[1] / "workloads/lookup/lookup.c")
    table, tree = (run(lookup, 500, 5000, tracking=on).stdout.splitlines() for on in (1, 0))
    assert table[0] == tree[0]
    assert (table[1], tree[1]) == ("through the table", "through the tree")
    assert [line.split()[0] for line in table[2:]] == ["set", "get", "get_latency"]
