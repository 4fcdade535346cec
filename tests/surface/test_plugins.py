"""Plugins written for the release still build and work. Never edit those in plugins/.

`starter` is exactly what `allocbench new starter` wrote.
"""

import json
import re
import signal
from pathlib import Path

import pytest

PLUGINS = Path(__file__).parent / "plugins"
STARTER, EVERYTHING = PLUGINS / "starter", PLUGINS / "everything"


@pytest.fixture
def program(compile_c):
    return compile_c(PLUGINS / "program.c", "-fno-builtin", "-fPIE", "-pie")


def test_the_starter_serves_a_program(allocbench, program):
    assert allocbench("exec", "-a", STARTER, "--", program).stdout == "served\n"


def test_every_hook_is_called(allocbench, program, tmp_path):
    allocator = f"{EVERYTHING}:placement=end,large_from=4096"
    env = {"ALLOCBENCH_COUNTERS": str(tmp_path / "counters")}
    done = allocbench("exec", "-a", allocator, "--", program, env=env)
    assert done.stdout == "served\n"
    assert done.stderr.endswith("allocbench: everything: note: large blocks lie at the end\n")
    series, child, parent = map(json.loads, (tmp_path / "counters").read_text().splitlines())
    assert (series["final"], child["final"], parent["final"]) == (False, True, True)
    assert series["pid"] == parent["pid"] != child["pid"]
    assert series["time_ns"] < parent["time_ns"]
    assert (child["counters"]["forks_as_child"], child["counters"]["thread_exits"]) == (1, 0)
    expected = {"resizes": 2, "sized_bytes": 24, "thread_starts": 2, "thread_exits": 1}
    expected |= {"forks_prepared": 1, "forks_as_parent": 1, "forks_as_child": 0, "exits": 1}
    assert parent["counters"].items() >= expected.items()


@pytest.mark.parametrize(
    ("plugin", "kind"),
    [
        ("starter", "heap overflow"),
        ("everything", "heap overflow"),
        ("everything", "double free"),
        ("everything", "use after free"),
    ],
)
def test_misuse_is_reported(allocbench, program, plugin, kind):
    done = allocbench("exec", "-a", PLUGINS / plugin, "--", program, kind, status=-signal.SIGABRT)
    assert re.search(rf"^allocbench: {plugin}: {kind} at 0x[0-9a-f]+$", done.stderr, re.MULTILINE)
    assert ("freed at:" in done.stderr) == (kind != "heap overflow")
