"""The DangZero-like allocator under allocbench's commands, and in a long-running server."""

import contextlib
import json
import re
import socket
import statistics
import subprocess
import time
import tomllib
from pathlib import Path

import pytest

from allocbench.base import paths
from allocbench.measure.cost.suites.servers import manifest as servers

pytestmark = pytest.mark.system

NGINX = """
daemon off; master_process on; worker_processes 1; pid nginx.pid; error_log stderr warn;
events {{ }}
http {{
  access_log off; keepalive_requests 1000000000;
  client_body_temp_path temp; fastcgi_temp_path temp; proxy_temp_path temp;
  scgi_temp_path temp; uwsgi_temp_path temp;
  server {{ listen unix:{socket}; return 200 "served"; }}
}}
"""
REQUEST = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
CONNECTIONS = 32


def test_reports_call_it_dangzero_like_and_check_shows_its_limits(allocbench):
    manifest = tomllib.loads((paths.DATA / "allocators/dangzero/allocator.toml").read_text())
    done = allocbench("check", "-a", "mine=dangzero", "-b", "free_null", "--out", "out")
    for shown in (done.stdout, allocbench("report", "out", "--format", "html").stdout):
        assert "DangZero-like" in shown
        assert "is not the paper" in shown
    assert all(limit in " ".join(done.stdout.split()) for limit in manifest["limits"])


@pytest.mark.parametrize(
    "extent",
    [
        pytest.param(("--trials", 1, "--sizes", 64), id="smoke"),
        pytest.param(
            ("-a", "dangzero:backend=mappings", "--trials", 5), id="all", marks=pytest.mark.full
        ),
    ],
)
def test_every_use_after_free_probe_is_stopped_in_every_trial(allocbench, extent):
    probes = ("-b", "write-after-free", "-b", "read-after-free")
    allocbench("protect", "-a", "dangzero", *probes, *extent, "--out", "out")
    ours = [row for row in allocbench.rows("out") if row["allocator"] != "glibc"]
    assert len({row["probe"] for row in ours}) >= 8
    assert all(row["faulted"] == row["trials"] != "0" for row in ours)


@pytest.mark.full
@pytest.mark.parametrize("suite", ["quick", "apps", "nginx", "redis"])
def test_suites_run_with_the_reclaimer_at_work(allocbench, require, suite):
    for tool in {"nginx": ("nginx", "wrk"), "redis": ("redis-server",)}.get(suite, ()):
        require(servers.locate(tool, {}))
    briefly = ("--size", "test", "--repeat", 1, "--out", "out")
    allocbench("run", "--suite", suite, "-a", "dangzero:watermark=50000", *briefly)
    counted = [row for row in allocbench.rows("out") if row["metric"] == "counter.allocations"]
    assert any(float(row["value"]) > 0 for row in counted)


def connect(path):
    for _ in range(600):
        client = socket.socket(socket.AF_UNIX)
        if client.connect_ex(path) == 0:
            client.settimeout(60)
            return client
        client.close()
        time.sleep(0.1)
    pytest.fail("nginx did not start")


def load(path, rounds):
    clients = [connect(path) for _ in range(CONNECTIONS)]
    for _ in range(rounds):
        for client in clients:
            client.sendall(REQUEST)
        for client in clients:
            reply = client.recv(4096)
            assert reply.startswith(b"HTTP/1.1 200")
            assert reply.endswith(b"served")
    for client in clients:
        client.close()


def footprint(pid):
    """In KiB: anonymous and shared memory, each physical page once, and page tables."""
    text = "".join(Path(f"/proc/{pid}/{name}").read_text() for name in ("smaps_rollup", "status"))
    return sum(map(int, re.findall(r"^(?:Pss_Anon|Pss_Shmem|VmPTE):\s+(\d+)", text, re.MULTILINE)))


@pytest.mark.parametrize(
    ("backend", "rounds"),
    [
        ("auto", 60),
        pytest.param("auto", 1500, marks=pytest.mark.full),
        pytest.param("mappings", 600, marks=pytest.mark.full),
    ],
)
@pytest.mark.system
def test_nginx_memory_is_level_across_reclaims(library, require, tmp_path, backend, rounds):
    nginx = require(servers.locate("nginx", {}))
    counters = tmp_path / "counters"
    (tmp_path / "nginx.conf").write_text(NGINX.format(socket="socket"))
    env = {"LD_PRELOAD": str(library("dangzero")), "ALLOCBENCH_COUNTERS": str(counters)}
    env |= {"DANGZERO_BACKEND": backend, "DANGZERO_WATERMARK": str(rounds * 20)}
    # Under root the worker would become nobody, who cannot write the counters here.
    command = [nginx, "-p", f"{tmp_path}/", "-c", "nginx.conf", "-g", "user root;"]
    with subprocess.Popen(command, env=env, cwd=tmp_path, stderr=subprocess.PIPE) as master:
        try:
            readings = []
            for _ in range(10):
                with contextlib.chdir(tmp_path):  # the path of a socket must be short
                    for _ in range(10):
                        load("socket", rounds // 10)
                points = [json.loads(line) for line in counters.read_text().splitlines()]
                worker = next(point for point in reversed(points) if point["pid"] != master.pid)
                readings.append((footprint(worker["pid"]), worker["counters"]))
        finally:
            master.terminate()
        assert b"allocbench:" not in master.stderr.read()
    memory = [kib for kib, _ in readings]
    (_, early), (_, late) = readings[3], readings[-1]
    assert late["reclaims"] - early["reclaims"] >= 15
    assert late["reclaims_abandoned"] == 0
    assert late["alias_pages_peak"] <= early["alias_pages_peak"] * 1.2
    # The median of several, since a reading may catch a class between two chunks.
    assert statistics.median(memory[-3:]) <= statistics.median(memory[2:5]) + 64
