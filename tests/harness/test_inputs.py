"""A command gets its input, and every sample gets the same one."""

import json
import shutil
import subprocess

import pytest

FLAGS = ("-a", "again=glibc", "--repeat", 2, "--memory-repeat", 1)


def printed(folder):
    """What the samples of a run wrote to stdout."""
    return {path.read_text().splitlines()[2] for path in folder.glob("logs/*")}


def cut_short(folder):
    path = folder / "samples.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-2]))


@pytest.fixture
def data(tmp_path):
    (path := tmp_path / "my {data} é.txt").write_text("a\nb\nc\n")
    return path


def test_stdin_is_given_to_every_sample_and_must_not_change(allocbench, tmp_path, data):
    allocbench("run", *FLAGS, "--stdin", data.name, "--out", "out", "--", "wc", "-l")
    assert printed(tmp_path / "out") == {"3"}
    cut_short(tmp_path / "out")
    data.write_text("a\n")
    assert f"the input {data} has changed" in allocbench.refuses("run", "--resume", "out")
    data.write_text("a\nb\nc\n")
    allocbench("run", "--resume", "out")


def test_redirected_input_is_used_or_else_named(allocbench, tmp_path, data):
    with data.open() as file:
        done = allocbench("run", *FLAGS, "--out", "out", "--", "wc", "-l", stdin=file)
    assert printed(tmp_path / "out") == {"3"}
    assert f"Every sample reads {data}" in done.stdout
    piped = allocbench("run", "--dry-run", "--", "wc", "-l", input="a\n")
    assert "use --stdin FILE" in piped.stdout
    assert "--stdin" not in allocbench("run", "--dry-run", "wc", stdin=subprocess.DEVNULL).stdout


def test_stdin_must_be_a_file(allocbench):
    assert "regular file" in allocbench.refuses("run", "--stdin", "/dev/zero", "--", "wc")


@pytest.mark.full
def test_compare_refuses_an_edited_input_but_not_a_moved_one(allocbench, tmp_path, data):
    command = ("--", "sh", "-c", f"sort '{data.name}' > sorted; date +%N > stamp")
    allocbench("run", *FLAGS, "--out", "old", *command)
    (moved := tmp_path / "elsewhere").mkdir()
    shutil.copy(data, moved)
    there = type(allocbench)(moved)
    there("run", *FLAGS, "--out", "../moved", *command)
    assert "Passed" in allocbench("compare", "old", "moved", "--fail-above", "10000%").stdout
    data.write_text("z\n")
    allocbench("run", *FLAGS, "--out", "new", *command)
    assert f"the input {data} of command/sh/t1 has changed" in allocbench.refuses(
        "compare", "old", "new"
    )


def test_an_input_that_is_edited_during_the_run_fails_it(allocbench, tmp_path):
    """The third sample edits the file, in place of a user who does so meanwhile."""
    (tmp_path / "data").write_text("old\n")
    script = "cat data; echo >> count; [ $(wc -l < count) != 3 ] || echo new > data"
    done = allocbench("run", *FLAGS, "--out", "out", "--", "sh", "-c", script, status=1)
    assert "data was changed during the run" in done.stdout
    assert "Output not compared" not in done.stdout
    assert {(row["status"], row["ratio"]) for row in allocbench.rows("out")} == {
        ("input-changed", "")
    }
    lines = (tmp_path / "out/samples.jsonl").read_text().splitlines()
    assert {json.loads(line)["status"] for line in lines} == {"ok"}


@pytest.mark.parametrize(
    "words", [("run", "-a"), ("run", "--suite"), ("cve", "replay")], ids=" ".join
)
def test_a_path_in_nobodys_home_is_a_plain_error(allocbench, words):
    assert "~no-such-user" in allocbench.refuses(*words, "~no-such-user/thing", "--dry-run")
