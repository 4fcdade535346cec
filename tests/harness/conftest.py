import platform
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from allocbench.allocators import specs
from allocbench.base import host, paths
from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Workbench

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture(scope="session")
def program(compile_c):
    return lambda name, *flags: compile_c(PROGRAMS / name, *flags)


@pytest.fixture(scope="session")
def forwarder(program):
    return program("forwarder.c", "-shared", "-fPIC")


@pytest.fixture
def jemalloc(require):
    return require(f"/usr/lib/{platform.machine()}-linux-gnu/libjemalloc.so.2", "libjemalloc2")


@pytest.fixture
def namespaces(require, lacking):
    """The words that start a command as the root of a new user namespace."""
    unshare = [require("unshare", "util-linux"), "--map-root-user"]
    if subprocess.run([*unshare, "--mount", "true"], capture_output=True).returncode:
        lacking("needs user namespaces")
    return unshare


@pytest.fixture
def launch():
    """launch(argv, allocator) runs one command through a real workbench."""
    with ExitStack() as stack:

        def run(argv, allocator="glibc", footprint=False, exempt=(), **settings):
            chosen = specs.parse(str(allocator))
            scratch = stack.enter_context(paths.scratch())
            bench = Workbench(scratch, host.arch(), [chosen])
            command = Command(list(map(str, argv)), **{"timeout": 120} | settings)
            return bench.run(command, chosen.label, scratch, footprint=footprint, exempt=exempt)

        yield run


@pytest.fixture(scope="session")
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "gave up waiting"
            time.sleep(0.02)

    return wait
