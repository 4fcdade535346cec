"""From a failure in a report to its process in gdb."""

import re

import pytest

BATCH = ("--", "-batch", "-ex", "backtrace")


@pytest.fixture
def gdb(require):
    return require("gdb")


def test_failures_of_one_cause_share_a_row_and_lead_to_the_line(allocbench, tmp_path, gdb):
    allocbench("new", "mine", "--dir", "my idées")
    source = tmp_path / "my idées/mine/mine.c"
    head = re.search(r"void \*ab_plugin_allocate\(.*\{\n", source.read_text())[0]
    crash = "    if (size > 4000)\n        __builtin_trap();\n"
    source.write_text(source.read_text().replace(head, head + crash))
    cases = ("-b", "calloc_zeroes", "-b", "blocks_are_disjoint", "-b", "realloc_keeps_contents")
    said = allocbench("check", "-a", source.parent, *cases, "--out", "out", status=1).stdout
    (row,) = (line for line in said.splitlines() if "killed by SIG" in line)
    assert all(case in row for case in cases[1::2])
    words = re.search(r"under gdb: allocbench (.*)", said)[1].split()
    stack = allocbench(*words, *BATCH).stdout
    assert re.search(r"#0 .*ab_plugin_allocate \(.*size=\d+.* at .*mine\.c:\d+", stack), stack


def test_a_probe_is_repeated_with_its_bug(allocbench, gdb):
    allocbench(
        "protect",
        "-a",
        "glibc",
        "-b",
        "double_free",
        "--sizes",
        "16,40",
        "--trials",
        1,
        "--out",
        "out",
    )
    done = allocbench("debug", "out", "double_free", "--size", 40, *BATCH)
    assert "Trial 1 of 1, with the bug" in done.stderr
    assert "SIGABRT" in done.stdout
    assert "frees.c:" in done.stdout
    assert "did you mean" in allocbench.refuses("debug", "out", "double_fre")


def test_a_benchmark_keeps_its_arguments_and_input(allocbench, tmp_path, gdb):
    (tmp_path / "in put").write_text("fed\n")
    script = ("sh", "-c", 'read line; echo "$line $0"; kill -ABRT $$', "it's $HOME")
    allocbench(
        "run",
        "-a",
        "glibc",
        "--repeat",
        1,
        "--stdin",
        "in put",
        "--out",
        "out",
        "--",
        *script,
        status=1,
    )
    said = allocbench("debug", "out", "sh", *BATCH).stdout
    assert "fed it's $HOME" in said
    assert "SIGABRT" in said
