"""Time, memory and clean-up, on workloads whose true figures are known."""

import os
import resource
import signal
from pathlib import Path

import pytest

from allocbench.base import host, paths
from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Workbench

START_UP_MIB = 3


@pytest.mark.parametrize(
    ("shape", "mib"),
    [
        ("spike", 64),
        ("headless", 64),
        ("brief", 4),
        ("aliases", 16 + 2),  # and the page tables of 1 GiB
        ("revoked", 64),
        ("closed", 32),
        ("reserved", 8),
        ("workers", 32),
        ("spawns", 32),
        ("helper", 48),
        ("window", 64),
        ("holes", 16),
        ("inherited", 64),
        ("named", 32 + 16),
    ],
)
def test_footprint_is_the_true_peak(launch, program, shape, mib):
    result = launch([program("shapes.c"), shape], footprint=True)
    assert result.failure() is None
    assert mib * 0.98 <= result.usage.footprint_mib <= mib + START_UP_MIB


@pytest.mark.system
def test_shared_memory_counts_without_root(allocbench, namespaces, program, tmp_path):
    """The root of a user namespace may not open a mapping, any more than an ordinary user."""
    expected = {"window": 64, "holes": 16, "inherited": 64, "named": 48}
    tables = (f'[benchmarks.{n}]\ncommand = "{program("shapes.c")} {n}"\n' for n in expected)
    (tmp_path / "suite.toml").write_text("".join(tables))
    allocbench.command = (*namespaces, *allocbench.command)
    done = allocbench("run", "-a", "glibc", "--suite", "./suite.toml", "--repeat", 1, "--out", "r")
    found = {r["benchmark"]: r["value"] for r in allocbench.rows("r") if r["metric"] == "memory"}
    for shape, mib in expected.items():
        assert mib * 0.98 <= float(found[shape]) <= mib + START_UP_MIB, shape
    assert "† holes may use up to" in done.stdout
    assert "† window may use up to" not in done.stdout


@pytest.mark.skipif(os.sysconf("SC_PAGE_SIZE") != 4096, reason="the figures are for 4 KiB pages")
def test_page_tables_count(launch, program):
    usage = launch([program("shapes.c"), "sparse"], footprint=True).usage
    assert 31.5 <= usage.footprint_mib <= 32 + START_UP_MIB
    assert usage.max_rss_mib <= 16 + START_UP_MIB


def test_max_rss_is_the_kernels_figure_even_where_that_misleads(launch, program):
    assert launch([program("shapes.c"), "aliases"]).usage.max_rss_mib > 1000


def test_tracing_does_not_keep_ended_threads_alive(launch, program):
    assert launch([program("shapes.c"), "joined"], footprint=True).failure() is None


def test_polling_finds_a_detached_helper(launch, program, monkeypatch):
    monkeypatch.setenv("ALLOCBENCH_MEMORY_METHOD", "polled")
    usage = launch([program("shapes.c"), "helper"], footprint=True).usage
    assert not usage.programs
    assert 47 <= usage.footprint_mib <= 48 + START_UP_MIB


def test_the_size_of_the_harness_does_not_leak_in(launch):
    ballast = b"x" * (200 << 20)
    assert launch(["true"]).usage.max_rss_mib < START_UP_MIB
    assert 0 < launch(["true"], footprint=True).usage.footprint_mib < START_UP_MIB
    del ballast


def test_a_detached_helper_is_counted_and_then_killed(launch, program):
    result = launch([program("shapes.c"), "helper"])
    usage = result.usage
    assert usage.user_seconds + usage.system_seconds >= 0.29
    assert usage.max_rss_mib >= 47
    assert usage.left_processes
    assert not Path("/proc", result.stdout.read_text().strip()).exists()


@pytest.mark.parametrize("footprint", [False, True])
def test_a_timeout_kills_the_whole_tree(launch, footprint):
    script = "trap '' TERM; setsid sleep 600 & echo $! $$; wait"
    result = launch(["sh", "-c", script], timeout=2, footprint=footprint)
    assert result.failure().status == "timeout"
    assert [Path("/proc", pid).exists() for pid in result.stdout.read_text().split()] == [False] * 2


def test_a_timed_run_is_not_traced(launch):
    status = launch(["cat", "/proc/self/status"]).stdout.read_text()
    assert "TracerPid:\t0\n" in status


def test_the_launcher_is_not_preloaded(launch, forwarder):
    maps = launch(["sh", "-c", "cat /proc/$PPID/maps"], forwarder).stdout.read_text()
    assert "allocbench-launch" in maps
    assert "forwarder" not in maps


@pytest.mark.parametrize("footprint", [False, True])
def test_endings_are_told_apart(launch, tmp_path, footprint):
    def ending(*argv):
        failure = launch(argv, footprint=footprint, cwd=tmp_path).failure()
        return failure.status, failure.detail

    assert ending("sh", "-c", "echo oops >&2; exit 3") == ("exit", "exited with status 3: oops")
    assert ending("sh", "-c", "kill -SEGV $$") == ("signal", "killed by SIGSEGV")
    assert ending("/no/such/program")[0] == "not-started"
    assert list(tmp_path.iterdir()) == []  # no core file


def test_limits_and_affinity_reach_the_workload(launch):
    cpu = max(os.sched_getaffinity(0))
    script = "ulimit -n; grep Cpus_allowed_list /proc/self/status"
    result = launch(["sh", "-c", script], limits={resource.RLIMIT_NOFILE: 77}, cpus=[cpu])
    assert result.stdout.read_text().split() == ["77", "Cpus_allowed_list:", str(cpu)]


def test_a_service_can_be_asked_to_stop(tmp_path, eventually):
    script = "trap 'exit 7' TERM; touch up; while :; do sleep 0.05; done"
    with paths.scratch() as scratch:
        bench = Workbench(scratch, host.arch())
        with bench.start(Command(["sh", "-c", script], cwd=tmp_path), None, scratch) as service:
            eventually((tmp_path / "up").exists)
            assert service.tree.running
            service.tree.send_signal(signal.SIGTERM)
            assert service.wait().usage.exit_status == 7
