"""What keeps a program from taking turns, as found by watching real programs."""

import sys

import pytest

from allocbench.allocators import specs
from allocbench.base import host, paths
from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Workbench
from allocbench.measure.cost.instruments.screen import Screen
from allocbench.model.cost import CostSample
from allocbench.model.samples import Status


@pytest.fixture
def obstacle(tmp_path):
    """obstacle(code) screens Python code that runs in tmp_path; `own` is its scratch folder."""
    (tmp_path / "data é").write_text("x")

    def screen(code, waits=False):
        with paths.scratch() as scratch:
            bench = Workbench(scratch, host.arch(), [specs.parse("glibc")])
            with bench.folder() as folder:
                screen = Screen(bench, CostSample("", "", "", Status.OK), folder)
                script = f"import os, fcntl, signal, socket, time; own = {str(folder)!r}\n{code}"
                command = Command([sys.executable, "-BSc", script], cwd=tmp_path, timeout=120)
                result = bench.run(screen.around(command), "glibc", folder)
                assert result.failure() is None
                if not waits:  # a cold disk must not decide these tests
                    result.usage.idle_share = 0
                screen.notice(result, is_load=False)
        return screen.sample.obstacle.replace(str(tmp_path), ".")

    return screen


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("open('data é', 'a')", "writes to ./data é"),
        ("os.mkdir('lock')", "writes to ./lock"),
        ("os.remove('data é')", "writes to ./data é"),
        ("open(own + '/t', 'w'); os.link(own + '/t', own + '/../t')", "writes to /"),
        ("os.symlink(os.getcwd(), own + '/l'); open(own + '/l/new', 'w')", "writes to /"),
        ("os.system('echo > \"by a child\"')", "writes to ./by a child"),
        ("fcntl.flock(os.open('data é', os.O_RDONLY), fcntl.LOCK_EX)", "locks ./data é"),
        ("socket.socket(socket.AF_UNIX).bind('s')", "listens on ./s"),
        ("socket.socket().bind(('127.0.0.1', 0))", "uses the network"),
        ("signal.alarm(100)", "sets a timer"),
    ],
)
def test_sharing_is_found(obstacle, code, reason):
    assert obstacle(code).startswith(reason)


def test_private_and_failed_calls_are_no_obstacle(obstacle):
    code = """
open('data é').read(); open('/dev/null', 'w'); print('output')
fcntl.flock(os.open('data é', os.O_RDONLY), fcntl.LOCK_SH)
fcntl.flock(open(own + '/mine', 'w'), fcntl.LOCK_EX)
socket.socketpair()
try: open('absent/file', 'w')
except OSError: pass
"""
    assert obstacle(code) == ""


def test_sleeping_is_found(obstacle):
    assert obstacle("time.sleep(0.3)", waits=True).startswith("sleeps or waits for")
