"""METAlloc's heap, metadata, pass and applications."""

import functools
import json
import os
import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from allocbench import UserError
from allocbench.allocators.specs import parse
from allocbench.build import extras

FOLDER = Path(__file__).parents[2] / "allocators/metalloc"
PROGRAMS = Path(__file__).parent / "programs/metalloc"
FORMATS = pytest.mark.parametrize(
    "options",
    [{}, {"metadata_bytes": 1}, {"bounds": 0}, {"metadata_bytes": 1, "bounds": 0}, {"dynamic": 1}],
    ids=lambda options: ",".join(f"{k}={v}" for k, v in options.items()) or "default",
)
COPIES = "memcpy memmove mempcpy strcpy stpcpy strncpy stpncpy strcat strncat"
COPIES = f"{COPIES} wmemcpy wmemmove wcscpy wcsncpy wcscat wcsncat".split()
native = pytest.mark.native


@pytest.fixture
def metalloc(library, target):
    return library("metalloc", **target.cmake)


@pytest.fixture
def run(metalloc, target):
    """run(program, arguments..., option=value...) runs it under metalloc."""

    def start(built, *arguments, env=None, limit=None, **options):
        command, variables = target.preloaded(metalloc, built)
        variables |= {f"METALLOC_{key.upper()}": str(value) for key, value in options.items()}

        def set_limits():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            if limit:
                resource.setrlimit(resource.RLIMIT_AS, (limit, limit))

        done = subprocess.run(
            [*command, *map(str, arguments)],
            env=variables | (env or {}),
            preexec_fn=set_limits,
            capture_output=True,
            text=True,
            timeout=120,
        )
        done.stderr = re.sub(r"qemu: uncaught target signal .*\n", "", done.stderr)
        return done

    return start


def passed(done):
    """What a scenario printed, once it is known to have passed."""
    assert (done.returncode, done.stderr) == (0, "")
    *words, last = done.stdout.split()
    assert last == "passed"
    return words


def report(done):
    assert done.returncode == -signal.SIGABRT, done.stderr
    kind, address = re.fullmatch(r"allocbench: metalloc: (.*) at (0x\w+)\n", done.stderr).groups()
    return kind, address


@pytest.fixture
def objects(program, metalloc, target):
    flags = (f"-I{FOLDER}/include", "-rdynamic", "-w", metalloc)
    return program("metalloc/objects.c", *flags, compiler=target.compiler)


@pytest.fixture(scope="session")
def clang(lacking, tmp_path_factory):
    """clang(source, arguments...) builds it once, with the pass, and verifies the pass's output."""
    try:
        extras.llvm_flags()
    except UserError as error:
        lacking(str(error))
    plugin = extras.pass_of(parse("metalloc"))

    @functools.cache
    def build(source, *arguments):
        output = tmp_path_factory.mktemp("instrumented") / source.stem
        driver = "clang" if source.suffix == ".c" else "clang++"
        flags = [f"-fpass-plugin={plugin}", f"-I{FOLDER}/include", "-g", "-D_GNU_SOURCE"]
        flags += ["-pthread", "-rdynamic", "-fno-builtin-malloc", "-fno-builtin-free"]
        subprocess.run([driver, *flags, source, *arguments, "-o", output], check=True)
        return output

    return build


@pytest.fixture
def for_target(target):
    return ("--target=aarch64-linux-gnu",) if target.emulator else ()


@pytest.fixture
def stacks(clang, program, metalloc, target, for_target):
    """stacks(level) is stacks.cc, built with the pass at that level of optimisation."""
    plain = program("metalloc/plain.cc", "-c", "-fPIC", compiler=target.compiler)
    return lambda level="-O2": clang(PROGRAMS / "stacks.cc", level, *for_target, plain, metalloc)


# The heap


@native
def test_freed_block_stays_in_its_threads_cache(heap):
    h = heap("metalloc")
    block = h.malloc(100)
    h.free(block)
    with h.thread():
        assert block not in h.many(100, 200)
    assert h.malloc(100) == block


@native
def test_cache_of_an_ended_thread_goes_back_to_the_free_list(heap):
    h = heap("metalloc")
    with h.thread():
        block = h.malloc(3000)
        h.free(block)
    assert block in h.many(3000, 20)


@native
def test_there_are_39_size_classes(heap):
    h = heap("metalloc")
    block, moves = h.malloc(1), 0
    for size in range(16, 28672 + 1, 16):
        block, before = h.realloc(block, size), block
        moves += block != before
    assert moves + 1 == 39


@native
def test_free_spans_merge_and_go_back_to_the_system(heap):
    h = heap("metalloc")

    def resident():
        return int(Path(f"/proc/{h.process.pid}/statm").read_text().split()[1])

    blocks = h.many(100_000, 600)
    for block in blocks:
        h.fill(block, 1, 100_000)
    full = resident()
    for block in blocks:
        h.free(block)
    assert resident() < full / 2
    assert h.malloc(1_000_000) == min(blocks)


# The table


@native
@pytest.mark.parametrize("size", [1, 8])
def test_one_word_of_the_table_leads_to_the_entry(run, objects, size):
    assert passed(run(objects, "by_hand", metadata_bytes=size, bounds=0)) == [str(size)]
    assert passed(run(objects, "by_hand", metadata_bytes=size)) == [str(size + 2)]


@native
def test_each_size_has_the_largest_alignment_and_few_entries(run, objects):
    expected = {16: "16,1", 48: "16,3", 64: "64,1", 112: "16,7", 1280: "256,5", 4096: "4096,1"}
    expected |= {28672: "4096,7", 28673: "4096,1", 50_000_000: "4096,1"}
    assert passed(run(objects, "layout", *expected)) == list(expected.values())
    every = passed(run(objects, "layout", *range(16, 30_000, 16)))
    assert max(int(each.split(",")[1]) for each in every) == 7


def test_page_keeps_its_alignment_class_until_it_is_released(run, objects):
    passed(run(objects, "pages_change_class"))


@native
def test_entries_hold_1_or_8_bytes(run, objects):
    assert passed(run(objects, "widest_value", metadata_bytes=1)) == ["0", "ff"]
    assert passed(run(objects, "widest_value", metadata_bytes=8)) == ["1", "f" * 16]


def test_dynamic_node_shares_its_objects_life(run, objects):
    passed(run(objects, "nodes", dynamic=1, node_bytes=40))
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
    passed(run(objects, "nothing_is_tracked", tracking=0, dynamic=1))
    assert run(objects, "nothing_is_tracked").returncode == 1


@native
def test_tracking_works_in_64_mib_of_address_space(run, objects):
    for scenario in ("heap_objects", "globals"):
        passed(run(objects, scenario, limit=64 << 20))


# The public header


@native
@FORMATS
def test_heap_metadata_from_every_interior_pointer(run, objects, options):
    passed(run(objects, "heap_objects", **options))


@native
@FORMATS
def test_metadata_follows_realloc(run, objects, options):
    passed(run(objects, "resized", **options))
    passed(run(objects, "shrunk_mapping", **options))


@native
def test_program_linked_with_one_build_runs_under_another(run, objects, metalloc, tmp_path):
    other = shutil.copy(metalloc, tmp_path)
    for scenario in ("heap_objects", "globals"):
        passed(run(objects, scenario, env={"LD_PRELOAD": other}))


def test_any_other_pointer_is_untracked(run, objects):
    passed(run(objects, "untracked"))


@native
@FORMATS
def test_metadata_across_threads_and_fork(run, objects, options):
    passed(run(objects, "threads_and_fork", **options))


@native
@FORMATS
def test_globals_without_the_pass(run, objects, options):
    passed(run(objects, "globals", **options))


def test_heap_and_globals_at_every_page_size(run, objects):
    for scenario in ("resized", "globals"):
        passed(run(objects, scenario))


@pytest.mark.parametrize(("flags", "found"), [((), "all"), (("-s",), "exported")])
def test_globals_of_a_dlopened_library(run, objects, program, target, flags, found):
    opened = program("metalloc/library.c", "-shared", "-fPIC", *flags, compiler=target.compiler)
    passed(run(objects, "opened_library", opened, found))


# The pass


@native
def test_pass_lists_the_globals_of_stripped_files(run, clang, metalloc):
    stripped = clang(PROGRAMS / "objects.c", "-O1", "-s", "-Wl,--gc-sections", metalloc)
    opened = clang(PROGRAMS / "library.c", "-O2", "-s", "-shared", "-fPIC", metalloc)
    passed(run(stripped, "globals"))
    passed(run(stripped, "opened_library", opened, "all"))


STACK_SCENARIOS = pytest.mark.parametrize(
    "scenario",
    [
        *("two_stacks", "only_exposed_objects_move", "recursion", "long_jumps", "exceptions"),
        *("variable_sizes", "threads", "signals", "early"),
    ],
)


@STACK_SCENARIOS
def test_stack_objects(run, stacks, scenario):
    passed(run(stacks(), scenario))


@native
@STACK_SCENARIOS
def test_stack_objects_unoptimised_and_in_other_formats(run, stacks, scenario):
    for options in ({}, {"metadata_bytes": 1}, {"dynamic": 1}):
        passed(run(stacks("-O0"), scenario, **options))


@native
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_pass_emits_valid_code(clang, require, level):
    code = clang(PROGRAMS / "stacks.cc", level, "-S", "-emit-llvm", "-w")
    assert "__metalloc_stack_push" in code.read_text()
    opt = require(str(Path(extras.llvm_config()).resolve().with_name("opt")), "llvm")
    done = subprocess.run([opt, "-passes=verify", "-disable-output", code], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@native
def test_stack_objects_get_nodes_or_no_metadata(run, stacks):
    passed(run(stacks(), "stack_nodes", dynamic=1))
    passed(run(stacks(), "untracked_stack", tracking=0))


@native
def test_secondary_stacks_pass_to_later_threads(run, stacks, tmp_path):
    passed(run(stacks(), "threads", env={"ALLOCBENCH_COUNTERS": tmp_path / "counters"}))
    counters = json.loads((tmp_path / "counters").read_text())["counters"]
    assert 4 <= counters["secondary_stack_pairs"] < 50  # of 100 threads


@native
def test_limits_of_the_secondary_stacks_give_one_line(run, stacks):
    passed(run(stacks(), "recursion", stack_mib=4, limit=64 << 20))
    for options, remedy in [({"stack_mib": 1}, "raise"), ({"limit": 64 << 20}, "lower")]:
        done = run(stacks(), "recursion", **options)
        assert done.returncode == 71
        assert re.fullmatch(rf"allocbench: metalloc: error: .*{remedy} .* stack_mib\n", done.stderr)


# Bounds checking


@pytest.fixture
def copies(program, target):
    return program("metalloc/copies.c", "-U_FORTIFY_SOURCE", compiler=target.compiler)


@native
@pytest.mark.parametrize("function", [*COPIES, "memset"])
@pytest.mark.parametrize(
    "size", [10, 5000, 100_000, pytest.param(2_000_000, marks=pytest.mark.full)]
)
def test_write_is_stopped_at_the_first_byte_too_many(run, copies, function, size):
    exact = [function, str(size), str(size + 9), str(size)]
    expected = subprocess.check_output([copies, *exact], text=True).splitlines()[1]
    for options in ({}, {"bounds": 0}):
        assert run(copies, *exact, **options).stdout.splitlines()[1] == expected
    done = run(copies, function, size, size + 9, size + 1)
    assert report(done) == ("heap overflow", done.stdout.split()[0])


@native
@pytest.mark.parametrize("function", COPIES)
def test_read_is_stopped_at_the_first_byte_too_many(run, copies, function):
    fitting = 20 + {"cat": 1, "ncat": 2}.get(function[3:], 0)
    assert run(copies, function, 100, 20, fitting).returncode == 0
    done = run(copies, function, 100, 20, fitting + 1)
    assert report(done) == ("heap overread", done.stdout.split()[1])


def test_bounds_at_every_page_size(run, copies):
    assert run(copies, "strcpy", 40_000, 50_000, 40_000).returncode == 0
    assert report(run(copies, "strcpy", 40_000, 50_000, 40_001))[0] == "heap overflow"


@native
@pytest.mark.parametrize(
    ("options", "stopped"),
    [({"metadata_bytes": 1}, 1), ({"dynamic": 1}, 1), ({"bounds": 0}, 0), ({"tracking": 0}, 0)],
)
def test_bounds_option(run, copies, options, stopped):
    assert run(copies, "memcpy", 10, 20, 10, **options).returncode == 0
    assert run(copies, "memcpy", 10, 20, 11, **options).returncode == -signal.SIGABRT * stopped


@native
@pytest.mark.parametrize(("old", "new"), [(100, 110), (110, 100), (40_100, 40_000), (3e6, 5e6)])
def test_bounds_follow_realloc(heap, old, new):
    h = heap("metalloc")
    block = h.realloc(h.malloc(int(old)), int(new))
    assert h.report("fill", block, 1, int(new)) is None
    assert h.report("fill", block + 1, 1, int(new)) == "heap overflow"


@native
def test_bounds_of_globals_and_stack_objects(run, objects, stacks):
    passed(run(objects, "overflowed_global", 13))
    assert report(run(objects, "overflowed_global", 14))[0] == "global buffer overflow"
    for size in (100, 10_000):
        passed(run(stacks(), "overflowed_array", size, size))
        assert (
            report(run(stacks(), "overflowed_array", size, size + 1))[0] == "stack buffer overflow"
        )


# As a user has it


def test_type_tag_example_built_as_the_manual_says(allocbench, clang, tmp_path):
    def path(*flags):
        return allocbench("path", "metalloc", *flags).stdout.strip()

    include, example = path("--include"), tmp_path / "type_tags"
    flags = ["-O2", f"-I{include}", f"-fpass-plugin={path('--pass')}"]
    source = f"{include}/../examples/type_tags.c"
    subprocess.run(["clang", *flags, source, path(), "-o", example], check=True)
    assert subprocess.check_output([example], text=True).count("square of side") == 3
    for home in ("heap", "global", "stack"):
        done = subprocess.run([example, home], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == -signal.SIGABRT
        assert done.stderr == f"bad cast of the {home} square to a circle\n"


def test_path_names_what_is_missing(allocbench):
    assert "guarder has no LLVM pass" in allocbench.refuses("path", "guarder", "--pass")
    assert "glibc has no public header" in allocbench.refuses("path", "glibc", "--include")
    assert "either" in allocbench.refuses("path", "metalloc", "--include", "--pass")
    without_llvm = {"PATH": os.devnull, "LLVM_CONFIG": ""}
    assert "llvm-dev" in allocbench.refuses("path", "metalloc", "--pass", env=without_llvm)


@native
def test_lookup_benchmark_uses_the_table_or_else_a_tree(run, program):
    lookup = program(FOLDER.parents[1] / "workloads/lookup/lookup.c")
    table, tree = (run(lookup, 500, 5000, tracking=on).stdout.splitlines() for on in (1, 0))
    assert table[0] == tree[0]
    assert (table[1], tree[1]) == ("through the table", "through the tree")
    assert [line.split()[0] for line in table[2:]] == ["set", "get", "get_latency"]
