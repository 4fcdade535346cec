"""The commands, as a user runs them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import allocbench as api
from allocbench.allocators.catalogue import PLUGINS
from allocbench.base import host

ONCE = ("--repeat", 1, "--out", "out")
COLUMNS = (
    "suite benchmark size threads params allocator metric unit better value ratio ci_low ci_high "
    "n status host arch emulated"
)


@pytest.mark.system
def test_quick_end_to_end(allocbench, tmp_path):
    done = allocbench("run", "--size", "test", *ONCE)
    rows = allocbench.rows("out")
    assert set(COLUMNS.split()) <= rows[0].keys()
    assert {row["status"] for row in rows} == {"ok"}
    assert {row["allocator"] for row in rows} == {"glibc", "freeguard", "guarder", "s2malloc"}
    assert len({row["benchmark"] for row in rows} - {"geomean"}) >= 9
    assert {"time", "cpu", "memory", "max_rss"} <= {row["metric"] for row in rows}
    assert "geomean" in done.stdout
    assert "not compared" not in done.stdout
    assert allocbench("report", "out").stdout.split()[:40] == done.stdout.split()[:40]
    assert (tmp_path / "out/overhead.png").read_bytes().startswith(b"\x89PNG")
    served = api.load(tmp_path / "out").query("allocator == 'guarder'").served
    assert {process["malloc"] for sample in served for process in sample} == {"libguarder.so"}
    assert "never overwritten" in allocbench.refuses("run", *ONCE)


def test_a_command_runs_where_the_user_is_with_its_words_unchanged(allocbench, tmp_path):
    words = ["a b", "{scale}", "{{x}}", "$HOME", "--out", "é"]
    script = 'printf "%s\\n" "$@" > seen'
    allocbench("run", "-a", "glibc", *ONCE, "--", "sh", "-c", script, "sh", *words)
    assert (tmp_path / "seen").read_text().splitlines() == words


def test_failures_exit_with_1_and_keep_the_rest(allocbench, forwarder, tmp_path):
    loud = f"loud={forwarder}:env.FORWARDER_SAYS=hello"
    noting = f"noting={forwarder}:env.FORWARDER_SAYS=allocbench: x: note: low on guards"
    done = allocbench("run", "-a", loud, "-a", noting, *ONCE, "--", "echo", "hi", status=1)
    times = {row["allocator"]: row for row in allocbench.rows("out") if row["metric"] == "time"}
    assert [row["status"] for row in times.values()] == ["ok", "wrong-output", "ok"]
    assert times["loud"]["value"] == ""
    assert "noting noted: low on guards" in done.stdout
    assert any("hello" in log.read_text() for log in (tmp_path / "out/logs").iterdir())
    allocbench("run", "-a", loud, "--repeat", 1, "--no-output-check", "--", "echo", "hi")


def test_a_hang_is_waited_for_once(allocbench, tmp_path):
    flags = ("-a", "glibc", "--timeout", 1, "--out", "out")
    allocbench("run", *flags, "--", "sleep", 600, status=1)
    samples = api.load(tmp_path / "out")
    assert set(samples.status) == {"timeout"}
    assert list(samples.detail.str.startswith("not run")) == [False] + [True] * 8


def test_a_dry_run_builds_and_writes_nothing(allocbench, tmp_path):
    done = allocbench("run", "--dry-run", "-b", "churn", "--threads", "1,2", env=_cache(tmp_path))
    assert "66 jobs" in done.stdout
    assert list(tmp_path.iterdir()) == []


def _cache(tmp_path):
    return {"ALLOCBENCH_CACHE": str(tmp_path / "my cache: é")}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("rnu", "did you mean 'run'"),
        ("run --suite quik", "did you mean 'quick'"),
        ("run -b chrun", "did you mean 'churn'"),
        ("run --size huge", "no size 'huge'"),
        ("run --repeat 0", "--repeat"),
        ("run --repeat 999999999", "lower --repeat"),
        ("run --threads 1,x", "--threads"),
        ("run --timeout nan", "--timeout"),
        ("run --suite-dir /tmp", "parsec"),
        ("run --suite parsec", "--suite-dir DIR or PARSECDIR"),
        ("run --suite parsec --suite-dir /tmp", "not the top of a parsec tree"),
        ("run --suite quick -- true", "cannot be combined"),
        ("run -- no-such-program", "not found"),
        ("run --resume nowhere", "does not exist"),
        ("report .", "has no run.json"),
        ("exec -a all -- true", "one allocator"),
    ],
)
def test_bad_usage_gets_one_line(allocbench, tmp_path, arguments, words):
    assert words in allocbench.refuses(*arguments.split(), env={"PARSECDIR": ""})
    assert list(tmp_path.iterdir()) == []


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "allocbench", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert "click" in modules
    assert not modules & {"pandas", "numpy", "scipy", "matplotlib", "rich", "docker", "jinja2"}


def test_list_and_doctor(allocbench):
    listed = {a["name"]: a for a in json.loads(allocbench("list", "allocators", "--json").stdout)}
    assert {"nearby", "seed"} <= {option["name"] for option in listed["s2malloc"]["options"]}
    everything = {item["name"] for item in json.loads(allocbench("list", "--json").stdout)}
    assert {"glibc", "quick", "parsec"} <= everything
    assert "streamcluster" in allocbench("list", "suites").stdout
    assert "suite quick" in allocbench("doctor").stdout
    assert "CC is set" in allocbench("doctor", env={"CC": "no-such-cc"}, status=1).stdout


def test_exec_passes_on_streams_settings_and_status(allocbench, program):
    script = "cat; echo $EXAMPLE_CANARY $EXAMPLE_SEED; grep -c libexample /proc/$$/maps >&2; exit 9"
    arguments = ("exec", "-a", "example:canary=0", "--", "sh", "-c", script)
    done = allocbench(*arguments, status=9, input="in\n", env={"EXAMPLE_SEED": "5"})
    assert done.stdout == "in\n0\n"
    assert int(done.stderr) > 0
    static = program("caller.c", "-static")
    assert "statically linked" in allocbench.refuses("exec", "-a", "example", "--", static)
    hollow = program("forwarder.c", "-shared", "-fPIC", "-fvisibility=hidden")
    assert "exports no malloc" in allocbench.refuses("exec", "-a", hollow, "--", "true")


@pytest.mark.system
def test_a_plugin_outside_the_tree_is_rebuilt_when_it_changes(allocbench, tmp_path):
    plugin = shutil.copytree(PLUGINS / "example", tmp_path / "my plugin é")
    manifest = 'name = "mine"\r\ndescription = "x"\r\norigin = "original"\r\n'
    (plugin / "allocator.toml").write_text(manifest, encoding="utf-8-sig")
    env = _cache(tmp_path)
    first = allocbench("path", plugin, env=env).stdout
    assert Path(first.strip()).is_file()
    assert allocbench("path", plugin, env=env).stdout == first

    with (plugin / "example.c").open("a") as source:
        source.write("AB_COUNTER(answers);\n")
        source.write("void ab_plugin_exit(void) { ab_count(&answers, 42); ab_publish_counters(); }")
    allocbench("run", "-a", f"{plugin}:canary=0", *ONCE, "--", "true", env=env)
    (counted,) = (row for row in allocbench.rows("out") if row["metric"] == "counter.answers")
    assert (counted["allocator"], float(counted["value"])) == ("mine:canary=0", 42)
    (series,) = api.load(tmp_path / "out").series.dropna()
    assert [point[2] for point in series["answers"]] == [42]

    (plugin / "example.c").write_text("int broken = ;")
    assert "example.c:1" in allocbench("build", "-a", plugin, env=env, status=2).stderr


@pytest.mark.skipif(host.arch() != "x86_64", reason="emulates AArch64 on x86-64")
def test_another_architecture_is_emulated_and_marked(allocbench, require, forwarder):
    require("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu")
    require("qemu-aarch64-static", "qemu-user-static")
    flags = ("--arch", "aarch64", "--size", "test", "-b", "trees", *ONCE)
    assert "built for x86_64" in allocbench.refuses("run", "-a", forwarder, *flags)
    allocbench("run", "-a", "example", *flags)
    seen = {(r["arch"], r["emulated"], r["status"], r["ratio"]) for r in allocbench.rows("out")}
    assert seen == {("aarch64", "True", "ok", "")}
