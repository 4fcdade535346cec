"""Real servers that sandbox themselves or fork for each client work under every allocator."""

import contextlib
import os
import platform
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

pytestmark = [pytest.mark.system, pytest.mark.full]

# PostgreSQL refuses to run as root, and as root sshd would need an account and a folder of its own.
USER = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
AS_USER = (
    {"user": USER.pw_uid, "group": USER.pw_gid, "extra_groups": []} if not os.geteuid() else {}
)
PATIENCE = 300


@contextlib.contextmanager
def users_folder():
    """Make a folder that USER can reach, which pytest's own folders are not."""
    with tempfile.TemporaryDirectory(prefix="allocbench-") as folder:
        os.chown(folder, USER.pw_uid, -1)
        yield Path(folder)


@pytest.fixture
def home():
    with users_folder() as folder:
        yield folder


@pytest.fixture
def preload(library, plugin, home):
    return shutil.copy(library(plugin), home)


def run(home, *command, text="", **variables):
    env = {"PATH": os.defpath, "HOME": str(home), **variables}
    options = {"capture_output": True, "text": True, "timeout": PATIENCE, **AS_USER}
    done = subprocess.run(command, cwd=home, env=env, input=text, **options)
    log = (home / "log").read_text() if (home / "log").exists() else ""
    assert done.returncode == 0, done.stdout + done.stderr + log
    return done.stdout


def wait_until(condition, home):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, (home / "log").read_text()
        time.sleep(0.05)


@contextlib.contextmanager
def server(home, preload, ready, *command, **variables):
    """Run a server under the allocator, from when its log says `ready` until the block ends."""
    env = {"PATH": os.defpath, "LD_PRELOAD": preload, **variables}
    with (home / "log").open("w") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = subprocess.Popen(
            command, cwd=home, env=env, start_new_session=True, **streams, **AS_USER
        )
    try:
        wait_until(lambda: ready in (home / "log").read_text(), home)
        assert preload in Path(f"/proc/{process.pid}/maps").read_text()
        yield process
    finally:
        process.terminate()
        try:
            process.wait(60)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise


@pytest.fixture(scope="module")
def openssh(require):
    """Install OpenSSH 10, whose sandbox is stricter than that of Debian 12's version."""
    with users_folder() as folder:
        install = [require("micromamba"), "create", "--yes", "--quiet", "--prefix", folder / "ssh"]
        source = ["--override-channels", "--channel", "conda-forge", "openssh=10"]
        subprocess.run([*install, *source], check=True, timeout=PATIENCE)
        yield folder / "ssh/bin"


def sandboxed_descendants(pid):
    """List the descendants that have more seccomp filters than this process has."""

    def filters(process):
        status = Path(f"/proc/{process}/status").read_text()
        return int(status.partition("Seccomp_filters:")[2].split()[0])

    found = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            found += [child] * (filters(child) > filters("self")) + sandboxed_descendants(child)
    return found


@pytest.fixture
def own_account(require, home, preload):
    """Give the variables that show sshd one made-up account, and none of the machine's."""
    wrapper = f"/usr/lib/{platform.machine()}-linux-gnu/libnss_wrapper.so"
    (home / "passwd").write_text(f"tester:x:{USER.pw_uid}:{USER.pw_gid}::{home}:/bin/sh\n")
    (home / "group").write_text(f"tester:x:{USER.pw_gid}:\n")
    return {
        "LD_PRELOAD": f"{preload} {require(wrapper, 'libnss-wrapper')}",
        "NSS_WRAPPER_PASSWD": str(home / "passwd"),
        "NSS_WRAPPER_GROUP": str(home / "group"),
    }


def test_sshd_authenticates_clients_in_its_sandbox(openssh, home, preload, own_account):
    for key in ("host", "client"):
        run(home, openssh / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    (home / "known").write_text(f"[127.0.0.1]:{port} {(home / 'host.pub').read_text()}")
    (home / "sshd.conf").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {home}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {home}/client.pub\nAuthenticationMethods publickey\n"
        "PerSourcePenalties no\nPermitUserRC no\nSubsystem sftp internal-sftp\n"
    )
    (home / "ssh.conf").write_text(
        f"Port {port}\nIdentityFile {home}/client\nIdentitiesOnly yes\nIdentityAgent none\n"
        f"UserKnownHostsFile {home}/known\nUpdateHostKeys no\n"
    )
    (home / "sent").write_bytes(os.urandom(3 << 20))
    sshd = (openssh / "sshd", "-D", "-e", "-f", home / "sshd.conf")
    with server(home, preload, "Server listening", *sshd, **own_account) as process:
        for copy in ("first", "second"):
            sftp = (openssh / "sftp", "-S", openssh / "ssh", "-F", "ssh.conf", "-b", "-")
            run(home, *sftp, "tester@127.0.0.1", text=f"put sent {home}/{copy}\n")
            assert (home / copy).read_bytes() == (home / "sent").read_bytes()
        # A client that stalls shows that the sandboxed process had the allocator too.
        with socket.create_connection(("127.0.0.1", port)) as stalled:
            stalled.sendall(b"SSH-2.0-test\r\n")
            wait_until(lambda: sandboxed_descendants(process.pid), home)
            for child in sandboxed_descendants(process.pid):
                assert preload in Path(f"/proc/{child}/maps").read_text()


SQL = """
set parallel_setup_cost = 0; set parallel_tuple_cost = 0; set min_parallel_table_scan_size = 0;
create table t as select i, repeat(md5(i::text), i % 5 + 1) as body
    from generate_series(1, 60000) i;
create index on t (body);
delete from t where i % 3 = 0;
vacuum analyze t;
select count(distinct body), sum(length(body)), length(string_agg(i::text, ',')) from t;
select count(*) from t a join t b using (body);
"""


def test_postgresql_answers_queries(require, home, preload):
    # Debian keeps the server's programs off the PATH.
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    postgres = Path(require(str(installed[-1]) if installed else "postgres", "postgresql"))
    tools = postgres.resolve().parent
    run(home, tools / "initdb", "--no-sync", "--no-locale", "data", LD_PRELOAD=preload)
    private = ("-k", home, "-c", "listen_addresses=", "-c", "fsync=off", "-c", "jit=off")
    with server(home, preload, "ready to accept", postgres, "-D", "data", *private) as process:
        psql = (tools / "psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-h", home, "postgres")
        answers = run(home, *psql, text=SQL).split()
    kept = [i for i in range(1, 60001) if i % 3]
    lengths = sum(32 * (i % 5 + 1) for i in kept), len(",".join(map(str, kept)))
    assert answers == [f"{len(kept)}|{lengths[0]}|{lengths[1]}", str(len(kept))]
    assert process.returncode == 0
