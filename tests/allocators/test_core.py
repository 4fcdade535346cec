"""What every plugin gets from the core."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

SIZES = [0, 24, 1000, 20_000, 300_000, 3 << 20]


def run(library, *command, **variables):
    env = {"LD_PRELOAD": str(library), **variables}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


def test_library_needs_only_libc_and_exports_only_the_entry_points(library, plugin, require):
    dynamic = subprocess.check_output([require("readelf"), "-d", library(plugin)], text=True)
    needed = set(re.findall(r"NEEDED.*\[(.*?)[.-]", dynamic))
    assert needed <= {"libc", "libdl", "libpthread", "ld"}
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library(plugin)], text=True)
    names = {line.split()[-1] for line in symbols.splitlines()}
    assert len([name for name in names if name.startswith("_Z")]) == 20
    assert not [name for name in names if name.startswith("ab_")]


@pytest.mark.parametrize(
    ("variable", "value", "remedy"),
    [
        ("S2MALLOC_NEARBY", "65", "from 0 to 64"),
        ("S2MALLOC_NEARBY", "-1", "from 0 to 64"),
        ("S2MALLOC_NEARBY", "", "from 0 to 64"),
        ("S2MALLOC_NEARBY", "2x", "from 0 to 64"),
        ("S2MALLOC_SEED", "18446744073709551617", "from 0 to"),
        ("S2MALLOC_CANARY", "key", "keyed|constant"),
        ("S2MALLOC_CANARY", "keyed|constant", "keyed|constant"),
    ],
)
def test_bad_option_is_refused_by_name(library, variable, value, remedy):
    done = run(library("s2malloc"), "/bin/true", **{variable: value})
    assert done.returncode == 2
    assert done.stderr.startswith(f"allocbench: s2malloc: {variable}={value}: ")
    assert remedy in done.stderr
    assert done.stderr.count("\n") == 1


def test_unknown_variables_get_one_note_and_the_program_runs(library):
    variables = {"RAMPART_CANARYY": "0", "RAMPART_TOKEN": "secret", "RAMPART_WIPE": "0"}
    done = run(library("rampart"), "/bin/echo", "ran", **variables)
    assert (done.returncode, done.stdout) == (0, "ran\n")
    (note,) = done.stderr.splitlines()
    assert note.startswith("allocbench: rampart: note: no such option")
    assert "ignoring RAMPART_CANARYY RAMPART_TOKEN; the options are" in note
    assert "secret" not in note


def test_set_user_id_program_ignores_options(library, program, tmp_path):
    if os.geteuid() != 0 or os.statvfs(tmp_path).f_flag & os.ST_NOSUID:
        pytest.skip("needs root, to make a set-user-ID program")
    # The program runs as another user, who cannot look inside pytest's folders, so it keeps root's
    # user id and changes its group: the kernel sets AT_SECURE for either.
    linked = shutil.copy(program("puppet.c", library("guarder")), tmp_path / "linked")

    def status():
        return subprocess.run([linked], env={"GUARDER_SEED": "bad"}, input=b"").returncode

    assert status() == 2
    os.chown(linked, 0, 65534)
    Path(linked).chmod(0o2755)
    assert status() == 0


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.full_except("rampart", "guarder", "dangzero")
def test_double_free_is_reported_exactly(heap, hardened, size):
    h = heap(hardened)
    block, other = h.many(size, 2)
    h.free(block)
    h.free(other)
    stop = h.death("free", block)
    assert (stop.kind, stop.address) == ("double free", block)
    assert stop.stderr.startswith(f"allocbench: {hardened}: double free at {block:#x}\n")


@pytest.mark.parametrize("size", SIZES)
def test_double_free_is_reported_across_threads(heap, hardened, size):
    h = heap(hardened)
    block = h.malloc(size)
    with h.thread():
        h.free(block)
    assert h.report("free", block) == "double free"


def test_simultaneous_frees_of_one_block_are_reported(heap, hardened):
    for seed in range(1, 30):
        h = heap(hardened, seed=seed)
        assert h.report("race_to_free", h.malloc(40)) == "double free"


@pytest.mark.parametrize("size", SIZES[1:])
@pytest.mark.parametrize("offset", [1, 8, 16])
def test_interior_pointer_is_an_invalid_free(heap, hardened, size, offset):
    h = heap(hardened)
    assert h.report("free", h.malloc(size) + offset) == "invalid free"


@pytest.mark.parametrize("where", ["stack", "low", "wild", "unallocated"])
def test_foreign_pointer_is_an_invalid_free(heap, hardened, where):
    h = heap(hardened)
    pointers = {"stack": h.stack_address(), "low": 16, "wild": 2**63}
    pointers["unallocated"] = h.malloc(40) + 64 * 20
    assert h.report("free", pointers[where]) == "invalid free"


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("call", "kind"), [("realloc", "invalid realloc"), ("usable_size", "invalid size query")]
)
def test_freed_block_cannot_be_resized_or_measured(heap, hardened, size, call, kind):
    h = heap(hardened)
    block = h.malloc(size)
    h.free(block)
    assert h.report(call, block, size + 1) == kind


def test_without_free_checks_a_bad_free_changes_nothing(heap, hardened):
    h = heap(hardened, free_checks=0)
    block = h.malloc(40)
    for pointer in (block, block, block, h.stack_address()):
        assert h.report("free", pointer) is None
    blocks = h.many(40, 5000)
    assert len(set(blocks)) == len(blocks)


def test_large_object_is_unmapped_on_free(heap, hardened):
    h = heap(hardened)
    block = h.malloc(3 << 20)
    assert h.readable(block)
    h.free(block)
    assert not h.readable(block)


def test_many_large_objects_stay_known_as_their_table_is_rebuilt(heap):
    h = heap("s2malloc")
    live = {}
    for step in range(6000):
        size = 50_000 + step % 97 * 4096
        live[h.malloc(size)] = size
        if step % 3:
            block = next(iter(live))
            assert h.usable_size(block) >= live.pop(block)
            h.free(block)
    assert all(h.usable_size(block) >= size for block, size in live.items())


def test_seed_repeats_a_run_and_its_absence_does_not(heap, hardened):
    def addresses(seed):
        return heap(hardened, seed=seed).many(40, 50)

    assert addresses(7) == addresses(7) != addresses(8)
    assert addresses(0) != addresses(0)


@pytest.mark.parametrize("seed", [0, 7])
def test_random_streams_differ_after_fork(heap, hardened, seed):
    h = heap(hardened, seed=seed)
    h.malloc(40)
    streams = []
    for _ in range(2):
        with h.child():
            streams.append(tuple(h.many(40, 50)))
    streams.append(tuple(h.many(40, 50)))
    assert len(set(streams)) == 3


def test_backtrace_option_adds_the_call_stack(heap):
    def stderr(backtrace):
        h = heap("guarder", backtrace=backtrace)
        return h.death("free", h.stack_address()).stderr

    assert "puppet" in stderr(1)
    assert "puppet" not in stderr(0)


def counters_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.native
def test_no_two_counters_share_a_name(heap, plugin, tmp_path):
    heap(plugin, env={"ALLOCBENCH_COUNTERS": tmp_path / "counters"}).finish()
    names = re.findall(r'"(\w+)":', (tmp_path / "counters").read_text().splitlines()[-1])
    assert len(names) == len(set(names)) > 4


def test_guard_budget_running_out_is_noted_once_and_malloc_goes_on(heap, hardened, tmp_path):
    file = tmp_path / "counters"
    h = heap(hardened, guard_method="mprotect", guard_budget=3, env={"ALLOCBENCH_COUNTERS": file})
    assert all(h.many(700, 30_000))
    notes = h.finish()
    assert notes.startswith(f"allocbench: {hardened}: note: the budget of mappings")
    assert notes.count("\n") == 1
    counters = counters_in(file)[-1]["counters"]
    assert (counters["guards_by_mprotect"], counters["guards_by_marker"]) == (3, 0)
    assert counters["guards_skipped"] > 0


def test_states_of_ended_threads_are_reused(heap, hardened, tmp_path):
    h = heap(hardened, env={"ALLOCBENCH_COUNTERS": tmp_path / "counters"})
    for _ in range(300):
        with h.thread():
            h.free(h.malloc(40))
    h.finish()
    assert counters_in(tmp_path / "counters")[-1]["counters"]["thread_states"] < 30


@pytest.mark.native
@pytest.mark.system
def test_common_case_makes_no_system_call(library, program, heap, hardened, require, tmp_path):
    def calls(rounds):
        log = tmp_path / str(rounds)
        preload = f"LD_PRELOAD={library(hardened)}"
        h = heap(
            hardened, command=[require("strace"), "-o", log, "-E", preload, program("puppet.c")]
        )
        h.churn(100, rounds)
        h.finish()
        return len(log.read_text().splitlines())

    assert calls(2_000_000) - calls(1_000_000) <= 2


@pytest.mark.system
def test_operators_defer_to_a_programs_own(library, program, plugin, require):
    replaced = program("replaced_new.cc", "-std=c++17", "-w", "-O0", compiler=require("g++"))
    done = run(library(plugin), replaced)
    assert (done.returncode, done.stdout) == (0, "5 5\n")


def test_example_canary(heap):
    def overflow(**options):
        h = heap("example", **options)
        block = h.malloc(10)
        h.fill(block, ord("A"), 11)
        return h.report("free", block)

    assert (overflow(), overflow(canary=0)) == ("heap overflow", None)


def test_a_remembered_large_object_is_forgotten_when_another_thread_frees_it(heap):
    h = heap("freeguard")
    block = h.malloc(3 << 20)
    assert h.realloc(block, h.usable_size(block)) == block
    with h.thread():
        h.free(block)
    assert h.report("usable_size", block) == "invalid size query"


def test_without_a_resize_hook_only_long_blocks_get_room_to_grow(heap):
    h = heap("example")
    assert h.usable_size(h.realloc(h.malloc(1000), 1008)) == 1008
    assert h.usable_size(h.realloc(h.malloc(20_000), 40_000)) == 40_000
    roomy = h.realloc(h.malloc(20_000), 20_008)
    assert h.realloc(roomy, 30_000) == roomy


def test_reserve_of_secrets_is_chacha20(program):
    """The expected bytes are from `openssl enc -chacha20`, with the same key and an IV of zero."""
    stream = subprocess.check_output([program("chacha.c")], text=True)
    assert (stream[:32], stream[-32:]) == (
        "39fd2b7dd9c5196a8dbd0377b8dc4a49",
        "9ba0f65ede5d59ce0d2a4a7f31955acd",
    )


@pytest.mark.system
def test_gcore_keeps_the_heap_of_a_program_that_gdb_started(
    library, program, plugin, require, tmp_path
):
    def gdb(*commands, core=()):
        options = [word for command in commands for word in ("-ex", command)]
        line = [require("gdb"), "-nx", "-batch", *options, program("snapshot.c"), *core]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        return done.stdout

    preload = f"set environment LD_PRELOAD={library(plugin)}"
    gdb("set startup-with-shell off", preload, "run", "gcore heap.core", "kill")
    shown = gdb("set print elements unlimited", "print blocks", core=["heap.core"])
    size = (tmp_path / "heap.core").stat().st_size
    (tmp_path / "heap.core").unlink()
    assert re.findall(r"kept-(\d+)", shown) == [str(i) for i in range(150)]
    assert size < 512 << 20
