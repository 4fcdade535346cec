"""An ssh:// engine, behind an sshd of the tests' own on loopback, with its own account and keys."""

import os
import platform
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

import conda_forge
from allocbench.execute.executors.docker import contexts

CHECK = ("check", "--executor", "docker", "-a", "glibc", "-b", "size_max")

CLIENT = """
Host behind
    ProxyJump gate
Host stranger
    UserKnownHostsFile /dev/null
Host behind-stranger
    ProxyJump stranger
Host keyless
    PubkeyAuthentication no
Host *
    HostName 127.0.0.1
    Port {port}
    User tester
    IdentityFile {home}/client
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile {home}/known
    GlobalKnownHostsFile /dev/null
    UpdateHostKeys no
"""
SERVER = """
ListenAddress 127.0.0.1:{port}
HostKey {home}/host
AuthorizedKeysFile {home}/client.pub
AuthenticationMethods publickey
PermitOpen 127.0.0.1:{port}
PermitUserRC no
PerSourcePenalties no
PidFile none
StrictModes no
LogLevel DEBUG
SetEnv PATH={docker_folder} DOCKER_HOST={engine}
"""
# Root's sshd needs /var/empty, so it is shown a /var of its own.
WITH_EMPTY_FOLDER = 'mount -t tmpfs none /var && mkdir /var/empty && ln -s /run /var && exec "$@"'


@dataclass
class Sshd:
    home: Path

    def env(self, destination):
        path = f"{self.home}/bin:{os.environ['PATH']}"
        return {"DOCKER_HOST": f"ssh://{destination}", "PATH": path}

    @property
    def log(self):
        return (self.home / "log").read_text()

    def clients(self):
        """List the command lines of the ssh clients that are still connecting to it."""
        lines = subprocess.check_output(["ps", "-eww", "-o", "args"], text=True).splitlines()
        return [line for line in lines if f"{self.home}/client.conf" in line]


def configure(home, require, programs):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    for key in ("host", "client"):
        make = [programs / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key]
        subprocess.run(make, check=True)
    facts = {"home": home, "port": port, "engine": contexts.current().address}
    files = {
        "client.conf": CLIENT.format(**facts),
        "server.conf": SERVER.format(**facts, docker_folder=Path(require("docker")).parent),
        "known": f"[127.0.0.1]:{port} {(home / 'host.pub').read_text()}",
        "passwd": f"tester:x:{os.getuid()}:{os.getgid()}::{home}:/bin/sh\nsshd:x:65534:65534::/:\n",
        "group": f"tester:x:{os.getgid()}:\n",
        # ssh ignores HOME, so this keeps it from the settings of whoever runs the tests.
        "bin/ssh": f'#!/bin/sh\nexec {programs}/ssh -F {home}/client.conf "$@"\n',
    }
    (home / "bin").mkdir()
    for name, text in files.items():
        (home / name).write_text(text)
    (home / "bin/ssh").chmod(0o755)


@pytest.fixture(scope="module")
def sshd(require, docker_api):
    accounts = require(
        f"/usr/lib/{platform.machine()}-linux-gnu/libnss_wrapper.so", "libnss-wrapper"
    )
    with (
        conda_forge.installed(require("micromamba"), "openssh=10") as prefix,
        tempfile.TemporaryDirectory() as folder,
    ):
        home = Path(folder)
        configure(home, require, prefix / "bin")
        env = {"LD_PRELOAD": accounts}
        env |= {f"NSS_WRAPPER_{name.upper()}": home / name for name in ("passwd", "group")}
        (home / "log").touch()
        command = [prefix / "bin/sshd", "-D", "-f", home / "server.conf", "-E", home / "log"]
        command = ["env", *(f"{name}={value}" for name, value in env.items()), *command]
        if not os.getuid():
            command = ["unshare", "--mount", "sh", "-c", WITH_EMPTY_FOLDER, "sh", *command]
        with subprocess.Popen(command) as process:
            try:
                server, deadline = Sshd(home), time.monotonic() + 60
                while "Server listening" not in server.log:
                    assert process.poll() is None and time.monotonic() < deadline, server.log
                    time.sleep(0.1)
                yield server
            finally:
                process.terminate()


@pytest.mark.full
def test_a_run_through_a_jump_host(allocbench, sshd, docker, out):
    flags = ["-a", "glibc", "--repeat", 1, "--out", "out", "--", "cat", "input"]
    (allocbench.cwd / "input").write_text("from afar")
    done = allocbench("run", *docker, *flags, env=sshd.env("behind"))
    out.assert_complete()
    assert "Copying into the container" in done.stderr
    assert "from afar" in (out.folder / out.samples[0]["log"]).read_text()
    assert "direct-tcpip" in sshd.log


@pytest.mark.parametrize(
    ("destination", "words"),
    [
        ("stranger", "ssh does not know the host's key"),
        ("behind-stranger", "ssh does not know the host's key"),
        ("keyless", "Permission denied"),
        ("gate/absent/docker.sock", "/absent/docker.sock"),
        ("me:secret@gate", "cannot hold a password"),
    ],
)
def test_a_failure_is_one_message(allocbench, sshd, destination, words):
    said = allocbench.refuses(*CHECK, env=sshd.env(destination))
    assert words in said.removeprefix(
        f"allocbench: error: cannot reach the Docker engine at ssh://{destination}"
    )
    assert "secret" not in said


def test_nothing_outlives_a_killed_run(background, docker_api, sshd, docker):
    command = ("run", *docker, "-a", "glibc", "--out", "out", "--", "sleep", 900)
    with background(*command, env=sshd.env("gate")) as harness:
        ours = {"label": f"allocbench.worker={harness.pid}"}
        harness.until(lambda: docker_api.containers(filters=ours))
        assert sshd.clients()
        harness.kill()
    deadline = time.monotonic() + 120
    while sshd.clients() or docker_api.containers(all=True, filters=ours):
        assert time.monotonic() < deadline
        time.sleep(0.2)
