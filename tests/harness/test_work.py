"""A figure stands only for work that was done, on the same files throughout."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest

from allocbench.base import paths
from allocbench.model.cost import Death

METHODS = ["traced", "polled"]


def write_suite(folder, commands):
    tables = (f"[benchmarks.{name}]\ncommand = {json.dumps(argv)}\n" for name, argv in commands)
    (folder / "suite.toml").write_text("".join(tables))
    return folder / "suite.toml"


def shell(scripts):
    return [(name, ["sh", "-c", script]) for name, script in scripts.items()]


def samples(folder):
    return [json.loads(line) for line in (folder / "samples.jsonl").read_text().splitlines()]


def statuses(allocbench, folder, label):
    rows = (row for row in allocbench.rows(folder) if row["benchmark"] != "geomean")
    return {row["benchmark"]: row["status"] for row in rows if row["allocator"] == label}


@pytest.mark.system
def test_an_abort_inside_a_pipeline_is_no_improvement(allocbench, program, tmp_path):
    command = ("--repeat", 2, "--", "sh", "-c", f"{program('overflower.c')} 2>/dev/null | cat")
    allocbench("run", "-a", "mine=glibc:env.UNUSED=1", "--out", "old", *command)
    done = allocbench("run", "-a", "mine=rampart", "--out", "new", *command, status=1)
    assert "overflower was killed by SIGABRT, which does not" in " ".join(done.stdout.split())
    assert statuses(allocbench, "new", "mine") == {"sh": "signal"}
    assert {s["pass"] for s in samples(tmp_path / "new") if "deaths" in s} == {"memory", "time"}
    compared = allocbench("compare", "old", "new", "--format", "json", status=1)
    assert {row["verdict"] for row in json.loads(compared.stdout)} == {"newly-failing"}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.system
def test_only_endings_that_the_allocator_causes_fail(allocbench, tmp_path, method):
    crash = "sh -c 'kill -SEGV $$'"
    scripts = {
        "crashes": f'[ -z "$OTHER" ] || {crash}; true',
        "gives_up": '(exit "${OTHER:-0}") | cat',
        "crashes_more": f'{crash}; [ -z "$OTHER" ] || {crash}; true',
        "always_crashes": f"{crash}; true",
        "retries": "for i in 1 $OTHER; do (exit 1); done; true",
        "broken_pipe": '[ -z "$OTHER" ] || yes | head -n 1 >/dev/null',
        "killed": '[ -z "$OTHER" ] || { sleep 60 & kill -KILL $!; wait; }',
        "left_behind": '[ -z "$OTHER" ] || { sleep 60 & }',
    }
    flags = ("--suite", write_suite(tmp_path, shell(scripts)), "--repeat", 1, "--out", "r")
    env = {"ALLOCBENCH_MEMORY_METHOD": method}
    done = allocbench("run", "-a", "other=glibc:env.OTHER=7", *flags, env=env, status=1)
    failing = {"crashes": "signal", "gives_up": "exit", "crashes_more": "signal"}
    assert statuses(allocbench, "r", "other") == dict.fromkeys(scripts, "ok") | failing
    assert "† always_crashes may not have done all its work" in done.stdout


@pytest.mark.parametrize(
    ("way", "traced"),
    [
        *((way, False) for way in ("wait", "waitid", "system", "popen", "orphaning")),
        ("unheeding", True),
    ],
)
def test_a_crash_is_seen_however_the_parent_waits(launch, program, tmp_path, way, traced):
    (tmp_path / "crash").write_text("#!/bin/sh\nkill -BUS $$\n")
    (tmp_path / "crash").chmod(0o755)
    result = launch([program("parent.c"), way, tmp_path / "crash"], footprint=traced)
    assert result.failure() is None
    assert -signal.SIGBUS in [death.code for death in result.deaths]


def test_a_crash_is_counted_once_though_the_tracer_sees_it_too(launch):
    result = launch(["sh", "-c", "sh -c 'kill -BUS $$'; true"], footprint=True)
    assert result.deaths == [Death(Path(shutil.which("sh")).resolve().name, -signal.SIGBUS, 1)]


@pytest.mark.full
def test_rows_that_may_mislead_are_marked(allocbench, program, tmp_path):
    busy, made = program("overflower.c"), tmp_path / "made"
    scripts = {
        "sound": f"{busy}",
        "idle": "true",
        "bulky": "dd if=/dev/null of=/dev/null bs=1G",
        "waits": f"{busy}; sleep 0.3",
        "remembers": f"{busy}; [ -e {made} ] || sleep 2; : > {made}",
    }
    flags = ("--suite", write_suite(tmp_path, shell(scripts)), "--repeat", 1, "--out", "r")
    allocbench("run", "-a", "again=glibc", *flags)
    for words in (("compare", "r", "r"), ("report", "r", "--format", "html")):
        assert re.search("(?<!† )idle hardly calls malloc", allocbench(*words).stdout)
    lines = allocbench("report", "r", "--format", "md").stdout.splitlines()

    def noted(words):
        return {line.partition("† ")[2].split()[0] for line in lines if words in line}

    assert noted("hardly calls malloc") == {"idle"}
    assert "waits" in noted("of its time waiting")
    assert "remembers" in noted("in the warm-up")
    cpu_table = lines[next(n for n, line in enumerate(lines) if "CPU time:" in line) :]
    assert any(line.startswith("| waits ") for line in cpu_table)
    assert any(line.startswith("| waits† ") for line in lines)


@pytest.mark.system
def test_a_full_scratch_disk_is_noted(allocbench, namespaces, tmp_path):
    suite = write_suite(tmp_path, shell({"fills": "head -c 100000000 /dev/zero > out; true"}))
    (tmp_path / "small").mkdir()
    mount = 'mount -t tmpfs -o size=32m none small && TMPDIR="$PWD/small" exec "$@"'
    allocbench.command = (*namespaces, "--mount", "sh", "-c", mount, "sh", *allocbench.command)
    done = allocbench("run", "-a", "glibc", "--suite", suite, "--repeat", 1)
    assert "† fills ended with the disk of" in done.stdout


@pytest.mark.system
def test_a_user_without_a_home_or_a_name_leaves_nothing_behind(allocbench, namespaces, tmp_path):
    script = "mkdir -p a/b && touch a/b/c && chmod 0 a/b && chmod 500 a ."
    suite = write_suite(tmp_path, shell({"locks": script}))
    unset = [f"-u{name}" for name in ("HOME", "XDG_CACHE_HOME", "ALLOCBENCH_CACHE")]
    stranger = (namespaces[0], "--map-user=54321", "--map-group=54321", "env", *unset)
    allocbench.command = (*stranger, *allocbench.command)
    allocbench("run", "-a", "glibc", "--suite", suite, "--repeat", 1, env={"TMPDIR": str(tmp_path)})
    assert [path.name for path in (tmp_path / "allocbench-54321").iterdir()] == ["cache"]


def test_removing_a_tree_follows_no_link(tmp_path):
    (tmp_path / "kept").mkdir(0o500)
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/link").symlink_to(tmp_path / "kept")
    (tmp_path / "tree").chmod(0o500)
    paths.remove_tree(tmp_path / "tree")
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [
        ("kept", 0o500)
    ]


@pytest.mark.parametrize("name", ["mine.so", "work.sh"])
@pytest.mark.system
def test_a_file_that_is_rebuilt_stops_the_run(allocbench, forwarder, tmp_path, name):
    """The workload stands in for the build. It replaces the file every time, and alters it once."""
    shutil.copy(forwarder, tmp_path / "mine.so")
    (tmp_path / "work.sh").write_text(
        f"#!/bin/sh\necho >> runs; cp {name} next\n"
        f'[ "$(wc -l < runs)" != 4 ] || echo >> next; mv next {name}\n'
    )
    (tmp_path / "work.sh").chmod(0o755)
    original = (tmp_path / name).read_bytes()
    done = allocbench("run", "-a", "./mine.so", "--repeat", 2, "--out", "r", "./work.sh", status=2)
    assert f"{name} changed during the run" in done.stderr
    assert len(samples(tmp_path / "r")) == 3
    (tmp_path / name).write_bytes(original)
    allocbench("run", "--resume", "r")
    assert len(samples(tmp_path / "r")) == 9
