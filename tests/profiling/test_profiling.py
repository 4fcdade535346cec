"""--perf, --syscalls and profile, on a program whose true counts are known."""

import gzip
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from allocbench.measure.cost.instruments import perf as perf_stat

pytestmark = pytest.mark.system


@pytest.fixture
def suite(tmp_path):
    def write(what, *counts):
        source = Path(__file__).with_name("known.c")
        (tmp_path / "known.toml").write_text(
            f'[benchmarks.known]\nsources = ["{source}"]\ncommand = "{{program}} {{what}} {{n}}"\n'
            f"params = {{ what = {json.dumps(what)}, n = {list(counts)} }}\n"
        )
        return ("--suite", "known.toml", "--out", "out")

    return write


@pytest.fixture
def perf(require):
    trial = [require("perf", "linux-perf"), "stat", "-e", "page-faults", "true"]
    if subprocess.run(trial, capture_output=True).returncode != 0:
        pytest.skip("this kernel does not let perf watch processes")


def growth(rows, metric):
    """How much more the second case counted than the first."""
    first, second = (float(row["value"]) for row in rows if row["metric"] == metric)
    return second - first


def test_system_calls_are_counted_exactly(allocbench, suite):
    allocbench("run", *suite("map", 0, 300), "-a", "glibc", "--repeat", 1, "--syscalls")
    rows = allocbench.rows("out")
    expected = {"mmap": 300, "munmap": 300, "mprotect": 600, "madvise": 300, "mremap": 0, "brk": 0}
    assert {call: growth(rows, f"syscalls.{call}") for call in expected} == expected


def test_perf_counts_in_a_pass_of_its_own(allocbench, suite, perf, tmp_path):
    allocbench("run", *suite("map", 0, 5000), "-a", "glibc", "--repeat", 1, "--perf")
    rows = allocbench.rows("out")
    assert growth(rows, "perf.page_faults") == pytest.approx(5000, abs=100)
    for row in (row for row in rows if row["metric"] == "perf.cycles"):
        assert (row["status"], row["value"]) == ("unavailable", "") or float(row["value"]) > 0
    for sample in map(json.loads, (tmp_path / "out/samples.jsonl").read_text().splitlines()):
        metrics = sample.get("metrics", {})
        assert ("perf.page_faults" in metrics) == (sample["pass"] == "perf")
        assert ("time" in metrics) == (sample["pass"] == "time")


def test_perf_does_not_hide_a_crash(allocbench, suite, perf, tmp_path):
    allocbench("run", *suite("crash", 0), "-a", "glibc", "--repeat", 1, "--perf", status=1)
    assert '"status":"ok"' not in (tmp_path / "out/samples.jsonl").read_text()


def test_a_perf_that_is_refused_gives_no_figures(allocbench, suite, tmp_path, monkeypatch):
    (tmp_path / "perf").write_text("#!/bin/sh\nexit 255\n")
    (tmp_path / "perf").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    report = allocbench("run", *suite("map", 0), "-a", "glibc", "--repeat", 1, "--perf").stdout
    assert "perf_event_paranoid" in report
    counters = [row for row in allocbench.rows("out") if row["metric"].startswith("perf.")]
    assert [(row["status"], row["value"]) for row in counters] == [("unavailable", "")] * 6


def test_counters_that_were_not_counted_are_never_zero():
    counts, user_only = perf_stat.parse(
        "# started\n\n"
        "<not supported>;;cycles:u;0;100.00;;\n<not counted>;;cache-misses:u;0;0.00;;\n"
        "0;;context-switches:u;9;100.00;;\n52;;page-faults:u;9;100,00;;\n"
        "1000;;cpu_core/instructions/u;9;75.00;;\n200;;cpu_atom/instructions:u/;3;25.00;;\n"
    )
    assert counts == {"perf.page_faults": 52, "perf.instructions": 800}
    assert user_only


def test_the_census_is_exact_across_threads_and_children(allocbench, suite, tmp_path):
    allocbench("profile", *suite("allocate", 1, 501), "-a", "glibc")
    rows = allocbench.rows("out")
    expected = {"allocations": 2000, "calls.malloc": 1000, "calls.calloc": 1000, "calls.free": 2000}
    expected |= {"size.32": 1000, "size.524288": 1000, "large": 1000, "bytes": 1000 * 300_024}
    assert {metric: growth(rows, metric) for metric in expected} == expected
    assert all(float(row["value"]) > 0 for row in rows if row["metric"] == "rate")
    assert (tmp_path / "out/sizes.png").exists()


def test_a_static_program_is_not_said_to_allocate_nothing(allocbench, compile_c):
    program = compile_c(Path(__file__).with_name("known.c"), "-static")
    allocbench("profile", "-a", "glibc", "--out", "out", "--", program, "allocate", 1, status=1)
    (row,) = (row for row in allocbench.rows("out") if row["metric"] == "allocations")
    assert (row["status"], row["value"]) == ("not-preloaded", "")


def test_samples_tell_the_allocator_from_the_rest_of_libc(allocbench, suite, perf):
    allocbench("profile", *suite(["churn", "fill"], 200), "-a", "guarder", "--repeat", 1)
    rows = [row for row in allocbench.rows("out") if row["metric"] == "allocator_share"]
    assert len(rows) == 4
    for row in rows:
        share = float(row["value"])
        assert share > 60 if "churn" in row["params"] else share < 5, row


@pytest.fixture(params=["as the user", "without privileges"])
def either_perf(request, perf, require, tmp_path, monkeypatch):
    if request.param == "without privileges" and os.geteuid() == 0:
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/perf").write_text(
            f"#!/bin/sh\nexec {require('setpriv', 'util-linux')} "
            f'--bounding-set=-perfmon,-sys_admin {shutil.which("perf")} "$@"\n'
        )
        (tmp_path / "bin/perf").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")


def test_work_in_libc_and_the_kernel_is_traced_to_the_allocator(
    allocbench, suite, either_perf, compile_c, tmp_path
):
    library = compile_c(Path(__file__).with_name("slow.c"), "-shared", "-fPIC", "-fno-builtin")
    allocbench("profile", *suite("mix", 1000), "-a", f"slow={library}", "--repeat", 1)
    rows = (row for row in allocbench.rows("out") if row["allocator"] == "slow" and row["value"])
    extra = {row["metric"].removeprefix("extra."): float(row["value"]) for row in rows}
    kernel = extra.get("allocator_kernel", extra.get("kernel"))
    assert min(extra["allocator_libc"], kernel) > 10 * abs(extra["allocator"])
    samples = map(json.loads, (tmp_path / "out/samples.jsonl").read_text().splitlines())
    (own,) = (s for s in samples if s["pass"] == "sampled" and s["allocator"] == "slow")
    assert any(
        ";main;" in path and "[allocator];malloc;" in path for path in own["stacks"]["paths"]
    )
    assert gzip.decompress((tmp_path / "out" / own["recordings"][0]).read_bytes())[:4] == b"PERF"
    assert (
        "Flame graph of slow against glibc"
        in allocbench("report", "out", "--format", "html").stdout
    )
