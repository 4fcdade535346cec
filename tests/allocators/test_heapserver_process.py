"""Heap Server's second process: unseen by the program, tied to its life, and paid for."""

import contextlib
import ctypes
import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from allocbench.execute.launcher import Command, Tree
from allocbench.execute.native import build_launcher

PRELUDE = """
import ctypes, os, resource, signal, sys
libc = ctypes.CDLL(None)
def work():
    assert sum(len(bytes(size)) for size in range(0, 40_000, 40))
def in_child(body):
    if (child := os.fork()) == 0:
        body()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
def wait_for_test():
    print(os.getpid(), flush=True)
    sys.stdin.readline()
"""


def channels(pid):
    """The inodes of the channels that a process has mapped."""
    with contextlib.suppress(OSError):
        maps = Path(f"/proc/{pid}/maps").read_text()
        return set(re.findall(r"(\d+) +/memfd:heapserver", maps))
    return set()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def server_of(client):
    (channel,) = channels(client)

    def sharers():
        pids = (int(entry.name) for entry in Path("/proc").glob("[0-9]*"))
        return [pid for pid in pids if pid != client and channels(pid) == {channel}]

    (server,) = eventually(sharers)
    return server


def has_ended(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] in "ZX"
    return True


@pytest.fixture
def python(library):
    """python(script, Popen's arguments...) starts it under Heap Server, with pipes."""
    started = []

    def start(script, **arguments):
        env = {"LD_PRELOAD": str(library("heapserver")), "PYTHONMALLOC": "malloc"}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-S", "-c", PRELUDE + script]
        started.append(subprocess.Popen(command, env=env, text=True, **pipes, **arguments))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        with process:
            pass


def output(process):
    stdout, stderr = process.communicate(timeout=120)
    assert (process.returncode, stderr) == (0, "")
    return stdout


def block_sigchld():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])


SEES_NO_CHILD = """
try:
    print(os.waitpid(-1, os.WNOHANG))
except ChildProcessError:
    print(signal.SIGCHLD in signal.sigpending())
"""


@pytest.mark.parametrize("subreaper", [False, True])
def test_program_sees_no_child_and_no_sigchld(python, subreaper):
    def prepare():
        block_sigchld()
        ctypes.CDLL(None).prctl(36, int(subreaper), 0, 0, 0)  # PR_SET_CHILD_SUBREAPER

    assert output(python("work()" + SEES_NO_CHILD, preexec_fn=prepare)) == "False\n"


def test_exec_ends_the_server_unseen(python):
    successor = PRELUDE + "wait_for_test()" + SEES_NO_CHILD
    script = f"wait_for_test(); os.execv(sys.executable, [sys.executable, '-Sc', {successor!r}])"
    process = python(script, preexec_fn=block_sigchld)
    first = server_of(int(process.stdout.readline()))
    print(file=process.stdin, flush=True)
    assert server_of(int(process.stdout.readline())) != first
    eventually(lambda: has_ended(first))
    assert output(process) == "False\n"


def test_program_may_close_every_descriptor(python):
    script = "os.closerange(0, 4096); work(); os._exit(in_child(work))"
    assert output(python(script)) == ""


def test_no_descriptor_is_left_in_the_program_nor_taken_from_it(python):
    ours, theirs = os.pipe()
    script = f"in_child(work); os.close({theirs}); wait_for_test()"
    process = python(script, pass_fds=[theirs])
    os.close(theirs)
    server = server_of(int(process.stdout.readline()))
    with os.fdopen(ours, "rb", buffering=0) as pipe:
        os.set_blocking(ours, False)
        assert pipe.read(1) == b""  # None if anybody could still write
    assert {link.name for link in Path(f"/proc/{process.pid}/fd").iterdir()} == {"0", "1", "2"}
    files = [str(link.readlink()) for link in Path(f"/proc/{server}/fd").iterdir()]
    assert files == ["/memfd:heapserver (deleted)"]
    assert Path(f"/proc/{server}/cwd").readlink() == Path("/")


def test_fork_duplicates_the_server(heap):
    h = heap("heapserver")
    live, freed = h.many(40, 2)
    h.free(freed)
    with h.child():
        h.free(live)
        h.malloc(10_000)
    assert h.usable_size(live) >= 40
    with h.child():
        h.free(freed)
    assert re.match(f"allocbench: heapserver: double free at {freed:#x}\n", h.finish())
    assert h.process.returncode == 0


def test_child_outlives_its_parent_with_a_server_of_its_own(python):
    process = python(
        "wait_for_test()\nif os.fork(): os._exit(0)\nwait_for_test(); work(); print(1)"
    )
    parents = server_of(int(process.stdout.readline()))
    print(file=process.stdin, flush=True)
    childs = server_of(int(process.stdout.readline()))
    eventually(lambda: has_ended(parents))
    assert not has_ended(childs)
    assert output(process) == "1\n"
    eventually(lambda: has_ended(childs))


def test_fork_works_after_chroot_and_a_change_of_user(python, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("needs root, to give up")
    script = f"os.chroot({str(tmp_path)!r}); os.setuid(65534); print(in_child(work))"
    assert output(python(script)) == "0\n"


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_server_ends_with_its_client(heap, ending):
    h = heap("heapserver")
    h.malloc(40)
    server = server_of(h.process.pid)
    if ending == "kill":
        h.process.kill()
    else:
        h.finish()
    eventually(lambda: has_ended(server))


def test_server_stays_when_only_the_main_thread_ends(python):
    script = """
import _thread, time
def carry_on():
    while open(f"/proc/{os.getpid()}/stat").read().rpartition(") ")[2][0] != "Z":
        time.sleep(0.01)
    work(); print(1, flush=True); os._exit(0)
_thread.start_new_thread(carry_on, ())
libc.syscall({"x86_64": 60, "aarch64": 93}[os.uname().machine], 0)
"""
    assert output(python(script)) == "1\n"


def test_signals_meant_for_the_program_leave_the_server_alone(heap):
    h = heap("heapserver")
    h.malloc(40)
    server = server_of(h.process.pid)
    assert os.getpgid(server) != os.getpgid(h.process.pid)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGTSTP):
        os.kill(server, number)
    assert h.malloc(10_000)


@pytest.mark.parametrize("busy", [False, True])
def test_death_of_the_server_stops_the_client_with_one_line(heap, busy):
    h = heap("heapserver")
    h.churn(40, 2000)
    os.kill(server_of(h.process.pid), signal.SIGKILL)
    if busy:
        assert h.death("churn", 40, 1 << 40).stderr.count("\n") == 1
    else:
        assert h.finish() == "allocbench: heapserver: error: the server has died\n"
    assert h.process.returncode == os.EX_OSERR


@pytest.mark.native
def test_signal_handler_may_exit_while_a_request_waits(heap, library, program):
    late = program("heapserver_late.c", "-shared", "-fPIC")
    h = heap("heapserver", env={"LD_PRELOAD": f"{library('heapserver')} {late}"})
    h.malloc(40)
    server = server_of(h.process.pid)

    def sleeps():
        status = Path(f"/proc/{h.process.pid}/status").read_text()
        return int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", status)[1])

    os.kill(server, signal.SIGSTOP)
    try:
        before = sleeps()
        h.process.stdin.write(bytes(32))  # malloc(0), which wakes now and then as it waits
        eventually(lambda: sleeps() > before + 2)
        h.process.terminate()
        assert h.process.wait(timeout=30) == signal.SIGTERM
    finally:
        os.kill(server, signal.SIGCONT)


def test_on_one_core_neither_side_polls(library, tmp_path):
    file, core = tmp_path / "counters", [min(os.sched_getaffinity(0))]
    env = {"LD_PRELOAD": str(library("heapserver")), "ALLOCBENCH_COUNTERS": str(file)}
    command = [sys.executable, "-S", "-c", PRELUDE + "work()"]
    subprocess.run(command, env=env, check=True, preexec_fn=lambda: os.sched_setaffinity(0, core))
    counters = json.loads(file.read_text())["counters"]
    assert counters["round_trips"] > 500
    # Until the other side has first said where it runs, each may poll once.
    assert max(counters["client_polls"], counters["server_polls"]) <= 1


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3)); fork = os.fork", "two free desc"),
        ("fork = ctypes.PyDLL(None)._Fork", "without running the fork handlers"),
    ],
)
def test_child_without_a_server_stops_with_one_line_and_spares_its_parent(python, script, reason):
    script += "\nos.fork = fork; print(in_child(work)); work()"
    process = python(script)
    stdout, stderr = process.communicate(timeout=120)
    assert (process.returncode, stdout) == (0, f"{os.EX_OSERR}\n")
    assert re.fullmatch(f"allocbench: heapserver: error: this child has no .*{reason}.*\n", stderr)


def test_server_that_cannot_start_gives_one_line(python):
    process = python("", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512)))
    stderr = process.communicate(timeout=120)[1]
    assert process.returncode == os.EX_OSERR
    assert re.fullmatch("allocbench: heapserver: error: cannot start the server.*\n", stderr)


@pytest.mark.parametrize("method", ["traced", "polled"])
def test_launcher_counts_the_servers_cpu_and_memory(library, tmp_path, method):
    """A forked child allocates 1 GiB and touches none of it. Its server writes 32 MiB of bitmap."""
    script = """
import time
def allocate():
    for _ in range(1 << 14):
        libc.malloc(1 << 16)
    time.sleep(0.3)
    libc.exit(0)
in_child(allocate)
used = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
print(sum(each.ru_utime + each.ru_stime for each in used))
"""
    file = tmp_path / "counters"
    env = {"LD_PRELOAD": str(library("heapserver")), "ALLOCBENCH_COUNTERS": str(file)}
    command = Command([sys.executable, "-S", "-c", PRELUDE + script], env, timeout=200)
    with Tree(build_launcher(), command, tmp_path, {}, method) as tree:
        usage = tree.wait()
    assert (usage.exit_status, usage.left_processes) == (0, False)
    clients_seconds = float((tmp_path / "stdout").read_text())
    records = [json.loads(line)["counters"] for line in file.read_text().splitlines()]
    servers_seconds = sum(record["server_cpu_ns"] for record in records) / 1e9
    assert servers_seconds > 0
    assert usage.user_seconds + usage.system_seconds >= clients_seconds + servers_seconds
    assert usage.footprint_mib > 32
    assert usage.max_rss_mib > 32
