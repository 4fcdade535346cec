"""The LLVM pass and the secondary stacks, and the example that uses them."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from allocbench.build import extras

FOLDER = Path(__file__).parents[3] / "allocators/metalloc"
PROGRAMS = Path(__file__).parents[1] / "programs/metalloc"
pytestmark = pytest.mark.system
native = pytest.mark.native


@native
def test_pass_lists_the_globals_of_stripped_files(run, clang, metalloc):
    stripped = clang(PROGRAMS / "objects.c", "-O1", "-s", "-Wl,--gc-sections", metalloc)
    opened = clang(PROGRAMS / "library.c", "-O2", "-s", "-shared", "-fPIC", metalloc)
    run(stripped, "globals").passed()
    run(stripped, "opened_library", opened, "all").passed()


STACK_SCENARIOS = pytest.mark.parametrize(
    "scenario",
    [
        *("two_stacks", "only_exposed_objects_move", "recursion", "long_jumps", "exceptions"),
        *("variable_sizes", "threads", "signals", "early"),
    ],
)


@STACK_SCENARIOS
def test_stack_objects(run, stacks, scenario):
    run(stacks(), scenario).passed()


@native
@STACK_SCENARIOS
def test_stack_objects_unoptimised_and_in_other_formats(run, stacks, scenario):
    for options in ({}, {"metadata_bytes": 1}, {"dynamic": 1}):
        run(stacks("-O0"), scenario, **options).passed()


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
    run(stacks(), "stack_nodes", dynamic=1).passed()
    run(stacks(), "untracked_stack", tracking=0).passed()


@native
def test_secondary_stacks_pass_to_later_threads(run, stacks, tmp_path):
    run(stacks(), "threads", env={"ALLOCBENCH_COUNTERS": tmp_path / "counters"}).passed()
    counters = json.loads((tmp_path / "counters").read_text())["counters"]
    assert 4 <= counters["secondary_stack_pairs"] < 50  # of 100 threads


@native
def test_limits_of_the_secondary_stacks_give_one_line(run, stacks):
    run(stacks(), "recursion", stack_mib=4, limit=64 << 20).passed()
    for options, remedy in [({"stack_mib": 1}, "raise"), ({"limit": 64 << 20}, "lower")]:
        done = run(stacks(), "recursion", **options)
        assert done.returncode == 71
        assert re.fullmatch(rf"allocbench: metalloc: error: .*{remedy} .* stack_mib\n", done.stderr)


@native
def test_secondary_stacks_are_charged_as_they_grow_and_trimmed_afterwards(run, stacks):
    shallow, deep, resident, trimmed = map(int, run(stacks(), "stack_memory").passed())
    # Stacks that happen to lie in a new GiB of addresses also need 2 MiB of the table.
    assert shallow < 1024 + 2048 < 8192 < deep < 16384
    assert trimmed < resident - 7000


@native
def test_bounds_of_globals_and_stack_objects(run, objects, stacks):
    run(objects, "overflowed_global", 13).passed()
    assert run(objects, "overflowed_global", 14).report()[0] == "global buffer overflow"
    for size in (100, 10_000):
        run(stacks(), "overflowed_array", size, size).passed()
        assert (
            run(stacks(), "overflowed_array", size, size + 1).report()[0] == "stack buffer overflow"
        )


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
