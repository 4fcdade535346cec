"""Which engine is used, and engines unlike the usual one. Each is started by its test."""

import json
import os
import subprocess
import tarfile
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from allocbench import UserError
from allocbench.base import host
from allocbench.execute.executors.docker import contexts, engine

CHECK = ("check", "--executor", "docker", "-a", "glibc", "-b", "size_max")


@pytest.fixture
def config(tmp_path, monkeypatch):
    """An empty folder of Docker's settings, which alone decides the engine."""
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    folder = tmp_path / "config"
    folder.mkdir()
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    return folder


def test_an_unknown_context_is_refused(allocbench, config):
    said = allocbench.refuses(*CHECK, env={"DOCKER_CONTEXT": "gone"})
    assert "DOCKER_CONTEXT names the Docker context 'gone'" in said
    (config / "config.json").write_text('{"currentContext": "gone"}')
    assert "config.json names the Docker context 'gone'" in allocbench.refuses(*CHECK)


@pytest.mark.parametrize("text", ['{"currentContext": "far"', '{"currentContext": 1}', "[]"])
def test_damaged_settings_are_refused(config, text):
    (config / "config.json").write_text(text)
    with pytest.raises(UserError, match="cannot tell which Docker engine"):
        contexts.current()


def test_the_engine_is_the_one_that_docker_chooses(require, config, monkeypatch):
    def docker(*words):
        return subprocess.check_output([require("docker"), "context", *words], text=True)

    def agreed():
        (chosen,) = json.loads(docker("inspect"))
        assert contexts.current().address == chosen["Endpoints"]["docker"]["Host"]
        return chosen["Name"]

    for name in ("one", "two"):
        docker("create", name, "--docker", f"host=unix://{config}/{name}.sock")
    assert agreed() == "default"
    monkeypatch.setenv("DOCKER_CONTEXT", "one")
    assert agreed() == "one"
    docker("use", "two")
    assert agreed() == "one"
    monkeypatch.delenv("DOCKER_CONTEXT")
    assert agreed() == "two"
    monkeypatch.setenv("DOCKER_CONTEXT", "one")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{config}/three.sock")
    assert agreed() == "default"


@pytest.fixture
def own_engine(lacking, monkeypatch):
    """`with own_engine(command_in)` runs command_in(folder), which must listen on folder/socket."""
    if os.getuid():
        lacking("needs root, to start an engine")

    @contextmanager
    def start(command_in):
        with tempfile.TemporaryDirectory() as name, Path(name, "log").open("w") as log:
            folder = Path(name)
            # The engine's mounts vanish with this namespace.
            command = ["unshare", "--mount", *command_in(folder)]
            with subprocess.Popen(command, stdout=log, stderr=log) as process:
                try:
                    deadline = time.monotonic() + 120
                    while not (folder / "socket").exists():
                        alive = process.poll() is None and time.monotonic() < deadline
                        assert alive, (folder / "log").read_text()
                        time.sleep(0.1)
                    monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/socket")
                    with engine.reach() as reached:
                        yield reached
                finally:
                    process.terminate()

    return start


def test_a_limit_that_the_engine_drops_is_refused(
    allocbench, require, lacking, own_engine, tmp_path
):
    controllers = ["/sys/fs/cgroup/cpuset", "/sys/fs/cgroup/memory"]
    if not all(map(os.path.ismount, controllers)):
        lacking("needs version 1 of cgroups, whose controllers can be hidden one by one")

    def without_controllers(folder):
        (folder / "settings").write_text(json.dumps({"deprecated-key-path": f"{folder}/key"}))
        return [
            *("unshare", "--net", "sh", "-c", f'umount {" ".join(controllers)} && exec "$@"', "sh"),
            *(require("dockerd", "docker.io"), f"--host=unix://{folder}/socket"),
            *(f"--config-file={folder}/settings", f"--pidfile={folder}/pid"),
            *(f"--data-root={folder}/data", f"--exec-root={folder}/exec"),
            *("--storage-driver=vfs", "--bridge=none", "--iptables=false"),
            "--containerd-namespace=allocbench-test",
        ]

    with tarfile.open(tmp_path / "empty.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("nothing"))
    with own_engine(without_controllers) as reached:
        reached.api.import_image_from_file(str(tmp_path / "empty.tar"), "empty")
        for flag, value in {"--cpuset": "0", "--memory-limit": "1G"}.items():
            said = allocbench.refuses(*CHECK, "--image", "empty", flag, value)
            assert f"cannot apply {flag} (Your kernel does not support" in said
        assert not reached.api.containers(all=True)


@pytest.fixture
def podman(require, own_engine):
    def service(folder):
        # Podman's default limits are higher than some machines allow.
        limits = '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n'
        (folder / "settings").write_text(limits)
        return [
            *("env", f"CONTAINERS_CONF={folder}/settings"),
            *(require("podman"), f"--root={folder}/root", f"--runroot={folder}/run"),
            *(f"--tmpdir={folder}/tmp", f"--network-config-dir={folder}/networks"),
            *("--cgroup-manager=cgroupfs", "--events-backend=file"),
            *("system", "service", "--time=0", f"unix://{folder}/socket"),
        ]

    return lambda: own_engine(service)


def test_podman_is_on_a_known_architecture(allocbench, podman):
    with podman() as reached:
        assert reached.arch == host.arch()
        assert f"has no image allocbench:{host.arch()}" in allocbench.refuses(*CHECK)


@pytest.mark.full
def test_a_run_under_podman(allocbench, docker_api, docker, podman, out):
    with podman() as reached:
        list(reached.api.load_image(docker_api.get_image(docker[-1])))
        flags = ["-a", "guarder", "-b", "churn", "--size", "test", "--repeat", 1, "--out", "out"]
        allocbench("run", *docker, *flags, "--cpuset", 0, "--memory-limit", "1G")
        assert not reached.api.containers(all=True)
    out.assert_complete()
    assert out.header["provenance"]["host"]["cpus"] == 1
    assert out.header["provenance"]["container"]["engine"] == reached.info["ServerVersion"]
