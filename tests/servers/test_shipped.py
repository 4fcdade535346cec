"""The real servers and programs, briefly, under our allocators."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

import conda_forge
from allocbench.measure.cost.suites.servers import manifest as servers

OURS = ("freeguard", "guarder", "s2malloc")
# Each suite's programs, and the allocator that `make test` gives each of its benchmarks.
SERVERS = {
    "nginx": (("nginx", "wrk"), {"workers": "s2malloc", "single": "guarder"}),
    "lighttpd": (("lighttpd", "wrk"), {"lighttpd": "freeguard"}),
    "apache": (("apache2", "wrk"), {"prefork": "freeguard", "threaded": "s2malloc"}),
    "redis": (("redis-server", "redis-benchmark"), {"set": "guarder", "list": "s2malloc"}),
    "memcached": (("memcached", "memcaslap"), {"mixed": "guarder", "memaslap": "freeguard"}),
}
BRIEFLY = ("--size", "test", "--repeat", 1, "--out", "out")
SOONER_IN_TURNS = ("workers",)  # turns take longer, so the others have them only in the full tests
FIXED_WORK = ("redis", "memcached")  # at the size test, their loads are too short for turns
ONLY_IN_FULL = ("single", "threaded", "memaslap")  # each server has another benchmark


def cases():
    for suite, (_, benchmarks) in SERVERS.items():
        for benchmark, usual in benchmarks.items():
            timing = "turns" if benchmark in SOONER_IN_TURNS else "serial"
            marks = [pytest.mark.full] * (benchmark in ONLY_IN_FULL)
            yield pytest.param(
                suite, benchmark, [usual], timing, id=f"{suite}-{benchmark}", marks=marks
            )
            others = [name for name in OURS if name != usual]
            name = f"{suite}-{benchmark}-others"
            yield pytest.param(suite, benchmark, others, "turns", id=name, marks=pytest.mark.full)


def flags(allocators):
    return [word for name in allocators for word in ("-a", name)]


@pytest.mark.parametrize(("suite", "benchmark", "allocators", "timing"), list(cases()))
def test_server(allocbench, require, tmp_path, suite, benchmark, allocators, timing):
    for program in SERVERS[suite][0]:
        require(servers.locate(program, {}))
    method = [*BRIEFLY, f"--timing={timing}"]
    if timing == "turns" and suite in FIXED_WORK:
        method += ["--size", "small"]
    done = allocbench("run", "--suite", suite, "-b", benchmark, *flags(allocators), *method)
    rows = allocbench.rows("out")
    assert {row["timing"] for row in rows if row["metric"] == "score"} == {timing}, done.stdout
    assert {row["timing"] for row in rows if row["metric"].startswith("latency")} <= {"serial"}
    for name in allocators:
        values = {r["metric"]: float(r["value"]) for r in rows if r["allocator"] == name}
        assert min(values[m] for m in ("score", "memory", "requests", "cpu_per_request")) > 0
        if benchmark != "memaslap":
            assert 0 < values["latency_p50"] <= values["latency_p99"] <= values["latency_p999"]
    # Debian's Redis links jemalloc, which must serve neither the baseline nor the others.
    for sample in map(json.loads, (tmp_path / "out/samples.jsonl").read_text().splitlines()):
        library = "libc.so.6" if sample["allocator"] == "glibc" else f"lib{sample['allocator']}.so"
        assert {program["malloc"] for program in sample["served"]} == {library}
    assert (tmp_path / "out/memory-over-time.png").exists()


def serves(allocbench, tmp_path, suite, benchmark, program):
    """Check that the suite finds this build of its server, and measures it."""
    env = {"PATH": f"{program.parent}:/usr/bin:/bin"}
    allocbench("run", "--suite", suite, "-b", benchmark, "-a", "glibc", *BRIEFLY, env=env)
    assert [float(r["value"]) > 0 for r in allocbench.rows("out") if r["metric"] == "score"] == [
        True
    ]
    header = json.loads((tmp_path / "out/run.json").read_text())
    assert str(program) in header["provenance"]["programs"]
    return header


@pytest.mark.parametrize(
    ("package", "benchmark"),
    [
        ("nginx", "workers"),
        pytest.param("nginx=1.21", "single", marks=pytest.mark.full),
        pytest.param("lighttpd", "lighttpd", marks=pytest.mark.full),
    ],
)
def test_another_build_of_a_web_server(allocbench, require, tmp_path, package, benchmark):
    require("wrk")
    name = package.partition("=")[0]
    with conda_forge.installed(require("micromamba"), package) as prefix:
        serves(allocbench, tmp_path, name, benchmark, next(prefix.glob(f"*bin/{name}")))


@pytest.mark.parametrize(
    ("program", "modules"),
    [
        ("sbin/httpd", "lib64/httpd/modules"),
        pytest.param("bin/httpd", "modules", marks=pytest.mark.full),
    ],
    ids=["Red Hat", "from source"],
)
def test_apache_in_another_layout(allocbench, require, tmp_path, program, modules):
    require("wrk")
    debians = require("/usr/sbin/apache2", "apache2-bin")
    with tempfile.TemporaryDirectory(prefix="my apache ") as folder:
        prefix = Path(folder)
        prefix.chmod(0o755)
        (prefix / program).parent.mkdir()
        shutil.copy(debians, prefix / program)
        shutil.copytree("/usr/lib/apache2/modules", prefix / modules)
        header = serves(allocbench, tmp_path, "apache", "threaded", prefix / program)
        assert f"{prefix / modules}/mod_mpm_worker.so" in json.dumps(header["plan"]["cases"])
        (prefix / modules / "mod_dir.so").unlink()
        env = {"PATH": f"{(prefix / program).parent}:{os.defpath}"}
        assert "httpd has no mod_dir" in allocbench.refuses("run", "--suite", "apache", env=env)


def test_a_sweep_over_connections_with_counters(allocbench, require, tmp_path):
    for program in ("redis-server", "perf"):
        require(program)
    sweep = ("--connections", "1,8", "--perf", "--syscalls")
    allocbench("run", "--suite", "redis", "-b", "list", "-a", "glibc", *sweep, *BRIEFLY)
    rows = {(r["params"], r["metric"]): r for r in allocbench.rows("out") if r["params"]}
    assert {params for params, _ in rows} == {"connections=1", "connections=8"}
    assert float(rows["connections=8", "syscalls.brk"]["value"]) > 0
    faults = rows["connections=8", "perf.page_faults"]
    assert faults["unit"] == "per request"
    assert faults["status"] == "unavailable" or 0 < float(faults["value"]) < 1
    assert (tmp_path / "out/connections.png").exists()


@pytest.mark.parametrize(
    "allocators", [OURS[2:], pytest.param(OURS[:2], marks=pytest.mark.full)], ids="-".join
)
def test_apps_give_glibcs_output(allocbench, require, tmp_path, allocators):
    for program in ("sqlite3", "g++", "perl", "lua5.4", "pbzip2", "jq", "clang++"):
        require(program)
    allocbench("run", "--suite", "apps", *flags(allocators), *BRIEFLY)
    stored = list(map(json.loads, (tmp_path / "out/samples.jsonl").read_text().splitlines()))
    digests = {(sample["case"], sample["output"]) for sample in stored}
    assert len(digests) == len({digest for _, digest in digests}) == 10


@pytest.mark.system
def test_micro_times_malloc_and_free_apart(allocbench):
    allocbench("run", "--suite", "micro", "-a", "guarder", "--threads", "1,2", *BRIEFLY)
    rows = [row for row in allocbench.rows("out") if row["unit"] == "ns"]
    values = {(r["allocator"], r["threads"], r["params"], r["metric"]): r["value"] for r in rows}
    cells = {key[:3] for key in values}
    assert len(cells) == 2 * 2 * 5
    for cell in cells:
        malloc, free, pair = (float(values[*cell, name]) for name in ("malloc", "free", "score"))
        assert min(malloc, free) > 0
        assert malloc + free == pytest.approx(pair, abs=0.01)
