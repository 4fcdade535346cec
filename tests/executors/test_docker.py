"""Plans in real containers, on the engine that `docker` itself would use."""

import os
import shutil
import signal
import socket
import socketserver
import threading
import time
from contextlib import suppress

import pytest

from allocbench.base import host, paths
from allocbench.execute.executors.docker import engine

ON_X86 = pytest.mark.skipif(host.arch() != "x86_64", reason="emulates AArch64 on x86-64")
# Five jobs, of which the fourth in any one container misbehaves.
FIVE_JOBS = ("run", "-a", "glibc", "--repeat", 2, "--out", "out")
FOURTH = 'echo >> /tmp/runs; if [ "$(wc -l < /tmp/runs)" = 4 ]; then {}; fi'
HANG = ("--", "sh", "-c", FOURTH.format("sleep 900"))
CAP_PERFMON = 38
GIBIBYTE = "python3 -c 'bytearray(b\"x\") * 2**30'"


def containers_of(docker_api, harness):
    return docker_api.containers(all=True, filters={"label": f"allocbench.worker={harness.pid}"})


def assert_nothing_left(docker_api, container):
    def remains():
        volumes = {volume["Name"] for volume in docker_api.volumes()["Volumes"] or ()}
        ours = {mount.get("Name") for mount in container["Mounts"]}
        return docker_api.containers(all=True, filters={"id": container["Id"]}) or volumes & ours

    deadline = time.monotonic() + 120
    while remains():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Forwarder(socketserver.ThreadingTCPServer):
    """The engine as if on another machine, behind a link that can be cut."""

    daemon_threads = True

    def __init__(self, path):
        super().__init__(("127.0.0.1", 0), None)
        self.path, self.links = path, []
        self.env = {"DOCKER_HOST": f"tcp://127.0.0.1:{self.server_address[1]}"}

    def finish_request(self, near, _):
        def pump(source, sink):
            with suppress(OSError):
                while data := source.recv(1 << 16):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        with socket.socket(socket.AF_UNIX) as far:
            far.connect(self.path)
            self.links += [near, far]
            threading.Thread(target=pump, args=(near, far), daemon=True).start()
            pump(far, near)

    def cut(self):
        self.shutdown()
        self.server_close()
        for link in self.links:
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def remote(docker_api):
    with engine.reach() as reached:
        if not reached.address.startswith("unix://"):
            pytest.skip("the engine is remote already")
    forwarder = Forwarder(reached.address.removeprefix("unix://"))
    threading.Thread(target=forwarder.serve_forever, daemon=True).start()
    yield forwarder
    forwarder.cut()


@pytest.mark.full
def test_quick(allocbench, docker_api, docker, out):
    flags = ["-a", "guarder", "-a", "jemalloc", "--size", "test", "--repeat", 1, "--out", "out"]
    done = allocbench("run", *docker, *flags)
    out.assert_complete()
    provenance = out.header["provenance"]
    identity = docker_api.inspect_image(docker[-1])["Id"]
    assert provenance["container"]["image"] == identity
    assert identity.removeprefix("sha256:")[:12] in done.stdout
    assert provenance["memory_method"] == "traced"
    assert provenance["libraries"]["guarder"]["path"].startswith("/var/scratch/")
    served = {(s["allocator"], row["malloc"]) for s in out.samples for row in s["served"]}
    assert served == {
        ("glibc", "libc.so.6"),
        ("guarder", "libguarder.so"),
        ("jemalloc", "libjemalloc.so.2"),
    }
    assert {path.stat().st_uid for path in out.folder.rglob("*")} == {os.getuid()}


def test_turns(allocbench, docker, out):
    busy = "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done"
    flags = ["-a", "again=glibc", "--repeat", 1, "--out", "out"]
    done = allocbench("run", *docker, *flags, "--", "sh", "-c", busy)
    assert all("turns" in s for s in out.samples if s["pass"] == "time"), done.stdout


@pytest.mark.full
def test_nginx_is_the_images_own(allocbench, docker, out):
    flags = ["--suite", "nginx", "-b", "workers", "-a", "s2malloc", "--size", "test", "--repeat", 1]
    allocbench("run", *docker, *flags, "--timing=serial", "--out", "out", env={"PATH": "/nowhere"})
    out.assert_complete()
    scores = [row for row in allocbench.rows("out") if row["metric"] == "score"]
    assert {row["allocator"] for row in scores} == {"glibc", "s2malloc"}
    assert all(float(row["value"]) > 0 for row in scores)


@pytest.mark.full
def test_protect(allocbench, docker):
    flags = ["-a", "guarder", "-b", "double_free", "--trials", 3, "--out", "out"]
    allocbench("protect", *docker, *flags)
    rows = [row for row in allocbench.rows("out") if row["allocator"] == "guarder"]
    assert {(row["trials"], row["detected"]) for row in rows} == {("3", "3")}


def test_perf_adds_at_most_one_capability_and_records_it(allocbench, docker, out):
    flags = ["-a", "glibc", "--repeat", 1, "--perf", "--out", "out"]
    done = allocbench("run", *docker, *flags, "--", "grep", "CapBnd", "/proc/self/status")
    refused = "Going on with no capability" in done.stderr
    recorded = out.header["provenance"]["container"]["capabilities"]
    assert recorded == ([] if refused else ["CAP_PERFMON"])
    mask = 0 if refused else 1 << CAP_PERFMON
    assert f"CapBnd:\t{mask:016x}" in (out.folder / out.samples[0]["log"]).read_text()


@pytest.mark.full  # it builds a second image
@ON_X86
def test_check_on_arm64(allocbench, image, out):
    flags = ["--executor", "docker", "--image", image("aarch64"), "--arch", "aarch64"]
    allocbench("check", *flags, "-a", "s2malloc", "--timeout", 600, "--out", "out")
    rows = allocbench.rows("out")
    assert {(row["arch"], row["emulated"]) for row in rows} == {("aarch64", "True")}
    verdicts = {row["case"]: row["verdict"] for row in rows if row["allocator"] == "s2malloc"}
    assert verdicts["new_and_delete"] == "pass"
    assert list(verdicts.values()).count("pass") >= 40
    libc = out.header["provenance"]["libraries"]["glibc"]["path"]
    assert libc.endswith("/lib/aarch64-linux-gnu/libc.so.6")
    flags[3] = image()
    assert "image build --arch aarch64" in allocbench.refuses("check", *flags)


CONFINED = """
set -ex
test "$(id -u)" != 0
grep -q '^CapBnd:.0*$' /proc/self/status
grep -q '^NoNewPrivs:.1$' /proc/self/status
test "$(grep -c : /proc/net/dev)" = 1 || test "$(wc -l < /proc/net/route)" = 1
touch "$(getent passwd "$(id -u)" | cut -d: -f6)/at-home"
test "$(nproc)" = 1
test "$(cat input.txt)" = héllo
test "$(cat "$1")" = more
for file in /work/new input.txt new "$1"; do if (echo >> "$file"); then exit 1; fi; done
"""


@pytest.mark.parametrize("where", [pytest.param("local", marks=pytest.mark.full), "remote"])
def test_files_arrive_read_only_in_a_confined_container(
    allocbench, docker, request, tmp_path, tmp_path_factory, out, where
):
    env = request.getfixturevalue("remote").env if where == "remote" else {}
    elsewhere = tmp_path_factory.mktemp("my files é")
    library = shutil.copy(allocbench("path", "example").stdout.strip(), elsewhere / "libmine.so")
    plugin = shutil.copytree(paths.DATA / "allocators/example", elsewhere / "plugin")
    (elsewhere / "more").write_text("more")
    (tmp_path / "input.txt").write_text("héllo")
    tmp_path.chmod(0o755)
    flags = ["-a", library, "-a", plugin, "--mount", elsewhere / "more", "--repeat", 1]
    flags += ["--cpuset", min(os.sched_getaffinity(0)), "--out", "out"]
    command = ["--", "sh", "-c", CONFINED, "sh", elsewhere / "more"]
    done = allocbench("run", *docker, *flags, *command, env=env)
    out.assert_complete()
    assert ("Copying into the container" in done.stderr) == (where == "remote")


@pytest.mark.parametrize(
    "how",
    [
        "interrupt",
        *(pytest.param(how, marks=pytest.mark.full) for how in ("cut", "kill container", "kill")),
    ],
)
def test_stop_and_resume(allocbench, docker_api, background, docker, request, out, how):
    link = request.getfixturevalue("remote") if how == "cut" else None
    with background(*FIVE_JOBS, *docker, *HANG, env=link and link.env) as harness:
        harness.until(lambda: len(out.samples) == 3)
        (container,) = containers_of(docker_api, harness)
        assert docker_api.inspect_container(container["Id"])["HostConfig"]["ReadonlyRootfs"]
        stop, expected_status, words = {
            "interrupt": (lambda: harness.send_signal(signal.SIGINT), 130, "--resume out"),
            "kill": (harness.kill, -signal.SIGKILL, ""),
            "cut": (lambda: link.cut(), 1, "lost the Docker engine"),
            "kill container": (lambda: docker_api.kill(container["Id"]), 1, "container was killed"),
        }[how]
        stop()
        status, said = harness.ending()
    assert status == expected_status
    assert words in said
    assert_nothing_left(docker_api, container)
    before = out.samples
    assert len(before) == 3
    assert "keeps the executor" in allocbench.refuses("run", "--resume", "out", "--executor=local")
    allocbench("run", "--resume", "out")
    out.assert_complete(before)


@pytest.mark.full
def test_worker_out_of_memory(allocbench, docker, out):
    # The kernel would choose the workload, which is the next test.
    script = FOURTH.format(f"echo 1000 > /proc/1/oom_score_adj; {GIBIBYTE}")
    command = ["--", "sh", "-c", script]
    done = allocbench(*FIVE_JOBS, *docker, "--memory-limit", "200M", *command, status=1)
    assert "ran out of memory" in done.stderr
    before = out.samples
    assert len(before) == 3
    allocbench("run", "--resume", "out", "--memory-limit", "1G")
    out.assert_complete(before)


def test_workload_out_of_memory_is_a_result(allocbench, docker, out):
    command = ["--", "sh", "-c", FOURTH.format(f"exec {GIBIBYTE}")]
    allocbench(*FIVE_JOBS, *docker, "--memory-limit", "200M", *command, status=1)
    assert [sample["status"] for sample in out.samples] == ["ok", "ok", "ok", "signal", "ok"]


def test_image_runs_on_its_own(docker_api, image):
    flags = ["-a", "example", "-b", "churn", "--size", "test", "--repeat", "1"]
    container = docker_api.create_container(image(), ["run", *flags], network_disabled=True)
    try:
        docker_api.start(container)
        status = docker_api.wait(container)["StatusCode"]
        said = docker_api.logs(container).decode()
    finally:
        docker_api.remove_container(container, v=True, force=True)
    assert status == 0, said
    assert "Allocator cost" in said


def test_missing_image_names_the_remedy(allocbench, docker_api):
    message = allocbench.refuses("check", "--executor", "docker", "--image", "allocbench-test:none")
    assert "allocbench image build" in message


@pytest.mark.parametrize("command", [["check", "--executor", "docker"], ["image", "build"]])
def test_no_engine(allocbench, tmp_path, command):
    message = allocbench.refuses(*command, env={"DOCKER_HOST": "unix://absent.sock"})
    assert "no Docker engine answers" in message
    assert not list(tmp_path.iterdir())
