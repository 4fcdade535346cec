"""The server mechanism, on a service whose behaviour is known."""

import json
import os
import re
import socket
from pathlib import Path

import pytest

from allocbench.base import host
from allocbench.base.errors import UserError
from allocbench.measure.cost.suites import manifest
from allocbench.measure.cost.suites.selecting import adapt
from allocbench.measure.cost.suites.selection import SuiteRequest

pytestmark = pytest.mark.system

SERVICE = Path(__file__).with_name("service.py")
KEYS = {
    "command": f'["{{python}}", "-S", "{SERVICE}", "serve", "{{port}}"]',
    "load": f'["{{python}}", "-S", "{SERVICE}", "load", "{{port}}"]',
    "ready": r"""{ send = "hello\n", expect = 'served \d+' }""",
    "score": r"""{ pattern = 'rate (\S+)', unit = "requests/s", better = "higher" }""",
    "requests": r"'done (\d+)'",
    "errors": r"'failed (\d+)'",
    "log_errors": "'PANIC.*'",
    "metrics.latency_p50": r"""{ pattern = 'median (\S+)', unit = "ms", better = "lower" }""",
}
SERVED = r"""{ send = "hello\n", expect = 'served (\d+)\n' }"""
ONCE = ("--repeat", 1, "--out", "out")


@pytest.fixture
def suite(tmp_path):
    def write(**changes):
        keys = {key: value for key, value in (KEYS | changes).items() if value is not None}
        path = tmp_path / "mon service é.toml"
        lines = ["[benchmarks.echo]", *(f"{key} = {value}" for key, value in keys.items())]
        path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
        return path

    return write


def samples(tmp_path):
    return list(map(json.loads, (tmp_path / "out/samples.jsonl").read_text().splitlines()))


def test_only_the_server_is_preloaded_and_measured(allocbench, suite, tmp_path):
    path = suite(served=SERVED, env=f'{{ REPORT = "{tmp_path}" }}')
    report = allocbench("run", "--suite", path, "-a", "guarder", *ONCE).stdout
    assert f"Timed serially, because it writes to {tmp_path}" in report
    values = {
        r["metric"]: r["value"] for r in allocbench.rows("out") if r["allocator"] == "guarder"
    }
    assert (values["score"], values["latency_p50"]) == ("1234.5", "0.25")
    assert (float(values["requests"]), float(values["errors"])) == (20, 0)
    # The worker burns 2 ms a request. Its start-up and the warm-up would each add as much again.
    assert 2000 <= float(values["cpu_per_request"]) < 3900
    assert "Latency under closed-loop load" in report

    servers, clients = (
        [line.split() for line in (tmp_path / side).read_text().splitlines()]
        for side in ("server", "client")
    )
    assert len(clients) == 2 * len(servers) >= 10
    assert {row[1] for row in servers} == {"True"}
    assert {row[1] for row in clients} == {"False"}
    assert host.cpus() == 1 or set(servers[0][2:]).isdisjoint(clients[0][2:])
    assert not any(Path("/proc", row[0]).exists() for row in servers)


@pytest.mark.parametrize(
    ("mode", "changes", "status", "detail"),
    [
        ("worker-dies", {}, "worker-died", "processes ended under load"),
        ("server-dies", {}, "signal", "SIGKILL"),
        ("errors", {}, "errors", "3 requests failed"),
        ("complains", {}, "server-error", "out of cheese"),
        (
            "boasts",
            {"served": SERVED},
            "wrong-output",
            "claims 21 requests, but the server counted 20",
        ),
        ("daemon", {}, "exit", "foreground"),
        ("deaf", {"ready_timeout": 0.3}, "not-ready", "does not listen on port"),
        ("", {"load": '"false {port}"'}, "load", "exited with status 1"),
        ("", {"requests": "'absent (.)'"}, "no-score", "no requests"),
    ],
)
@pytest.mark.system
def test_a_bad_run_has_no_figures(allocbench, suite, tmp_path, mode, changes, status, detail):
    path = suite(env=f'{{ MODE = "{mode}" }}', **changes)
    report = allocbench("run", "--suite", path, "-a", "glibc", *ONCE, status=1).stdout
    assert detail in " ".join(report.split())
    assert {(s["status"], "metrics" in s) for s in samples(tmp_path)} == {(status, False)}


@pytest.mark.system
def test_a_server_may_declare_that_it_retires_workers(allocbench, suite):
    path = suite(env='{ MODE = "worker-dies" }', recycles="true", ready='{ expect = "listening" }')
    allocbench("run", "--suite", path, "-a", "glibc", *ONCE)


def test_a_server_that_is_already_there_is_never_touched(allocbench, suite, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        path = suite(port=theirs.getsockname()[1])
        allocbench("run", "--suite", path, "-a", "glibc", *ONCE, status=1)
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.accept()
    assert {sample["status"] for sample in samples(tmp_path)} == {"port-taken"}


@pytest.mark.full
def test_an_unprivileged_server_loads_the_allocator_from_a_closed_cache(
    allocbench, suite, require, tmp_path
):
    (tmp_path / "cache").mkdir(mode=0o700)
    path = suite(
        unprivileged="true",
        setup=f'["cp", "{SERVICE}", "."]',
        command=f'"{require("/usr/bin/python3")} -S service.py serve {{port}}"',
        ready=r"""{ send = "hello\n", expect = 'uid [1-9]' }""",
    )
    cache = {"ALLOCBENCH_CACHE": str(tmp_path / "cache")} if os.geteuid() == 0 else {}
    allocbench("run", "--suite", path, "-a", "example", *ONCE, env=cache)
    used = {s["served"][0]["malloc"] for s in samples(tmp_path) if s["allocator"] == "example"}
    assert used == {"libexample.so"}


@pytest.mark.system
def test_the_report_says_which_side_limited_the_load(allocbench, suite, tmp_path):
    allocbench("run", "--suite", suite(warm_up="false"), "-a", "glibc", *ONCE)
    stored = samples(tmp_path)
    for server, client, said in [
        (60, 99, "The client was the bottleneck"),
        (99, 99, "The client was as busy as the server"),
        (40, 40, "The server was not kept busy"),
        (99, 40, ""),
    ]:
        stored[-1]["metrics"] |= {"server_busy": server, "client_busy": client}
        (tmp_path / "out/samples.jsonl").write_text("".join(f"{json.dumps(s)}\n" for s in stored))
        report = " ".join(allocbench("report", "out").stdout.split())
        assert said in report
        assert ("compare cpu_per_request" in report) == bool(said)


def select(path):
    request = SuiteRequest(["echo"], None, [1], None, host.arch())
    return adapt(manifest.read(path), request)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"warmup": '"true"'}, "echo.warmup: unknown key; did you mean 'warm_up'"),
        ({"ready": '{ sned = "x" }'}, "echo.ready.sned: unknown key; did you mean 'send'"),
        ({"ready": '{ send = "x" }'}, "echo.ready.expect: missing"),
        ({"load": '"true {prot}"'}, "echo.load: unknown placeholder {prot}; did you mean 'port'"),
        ({"load": None}, "only a server has this; add `load`"),
        ({"score": None}, "echo.score: missing"),
        ({"load": '"true"', "command": '"true"'}, "must listen on {port} or {socket}"),
        ({"port": 70000}, "echo.port: must be from 1 to 65535"),
        ({"errors": "'('"}, "echo.errors: not a regular expression"),
        ({"served": '{ send = "x", expect = "y" }'}, "echo.served.expect: needs one group"),
        ({"files": '{ "../x" = "" }'}, "within the scratch folder"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(suite, changes, message):
    path = suite(**changes)
    with pytest.raises(UserError) as error:
        select(path)
    assert str(error.value).startswith(f"{path}: ")
    assert message in str(error.value)


def test_a_missing_program_gives_its_package(suite):
    packages = {"package": '"the-server"', "load_package": '"the-client"'}
    for key, package in (("command", "the-server"), ("load", "the-client")):
        skipped = select(suite(**packages, **{key: '"absent-program {port}"'})).skipped
        assert skipped == {"echo": f"absent-program was not found; install the package {package}"}


def test_connections_need_a_benchmark_that_takes_them(allocbench):
    assert "--connections needs" in allocbench.refuses("run", "--connections", "1,2")


PICKY = """
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        sent = (self.path, self.headers.get_all("Host"), self.headers["X-Key"], body.decode())
        right = sent == ("/a%20b?c={port}", ["shop"], 'a "b"', '{"é": "]]\\\\n"}\\n')
        self.send_response(200 if right else 400)
        self.send_header("Content-Length", "0")
        self.end_headers()
    def log_message(self, *_):
        pass
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def test_wrk_sends_the_request_that_the_suite_describes(allocbench, require, tmp_path):
    require("wrk")
    (tmp_path / "picky.py").write_text(PICKY)
    (tmp_path / "body.json").write_text('{"é": "]]\\n"}\n')
    (tmp_path / "shop.toml").write_text(
        'extends = "wrk"\n[benchmarks.shop]\ncommand = "{python} {here}/picky.py {port}"\n'
        'warm_up = false\nparams.connections = 1\nmethod = "PUT"\npath = "/a%20b?c={port}"\n'
        """headers = { host = "shop", X-Key = 'a "b"' }\nbody_file = "body.json"\n"""
    )
    words = ("--size", "test", "-a", "glibc", "--control", "--timing", "serial", *ONCE)
    said = allocbench("run", "--suite", "shop.toml", *words).stdout
    assert re.search(r"requests/s +[\d.]+× cost", said)
    assert "2× cost means half of glibc's figure" in said
    limits = ("--require", "cpu<=1.1", "--require", "latency_p99<=1.2")
    assert "cpu ≤ 1.1×" in allocbench("report", "out", *limits, status=1).stdout
    summary = allocbench("report", "out", "--table", "tradeoff").stdout
    assert "CPU per request" in summary
    assert "p99 latency" in summary


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('path = "a b"', "must start with /"),
        ('headers = { A = "b\\r\\nC: d" }', "one line of text"),
        ('body_file = "absent"', "at most 1 MiB"),
        ('body = "x"\nload = "ab {port}"', 'extends = "wrk"'),
    ],
)
def test_a_bad_request_is_refused(tmp_path, line, said):
    path = tmp_path / "shop.toml"
    path.write_text(f'extends = "wrk"\n[benchmarks.echo]\ncommand = "sleep {{port}}"\n{line}\n')
    with pytest.raises(UserError, match=said):
        select(path)
