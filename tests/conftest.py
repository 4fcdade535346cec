"""What every test folder shares, and the tiers.

A test with no marker belongs to `make test`, and finds only BASIC_TOOLS on its PATH. One that uses
a fixture in SYSTEM_FIXTURES, even through another fixture, is marked `system` automatically.

Each target gives whole files to parallel workers. So tests that must not overlap, such as those
that read Slurm's queue or take gigabytes, share a file, and what is slow to build uses `once`.
"""

import contextlib
import csv
import fcntl
import functools
import hashlib
import io
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from allocbench import UserError
from allocbench.base import host
from allocbench.cli import cli
from allocbench.execute.executors.docker import engine

# These start first, so that no worker is still in one when the others have run out of files.
LONGEST_FILES = (
    "tests/executors/test_docker.py",
    "tests/check/test_our_allocators.py",
    "tests/allocators/test_programs.py",
    "tests/check/test_faults.py",
    "tests/allocators/test_sanitizers.py",
    "tests/servers/test_shipped.py",
    "tests/cve/test_cases.py",
    "tests/executors/test_emulation.py",
    "tests/executors/test_slurm.py",
    "tests/versions/test_python.py",
    "tests/allocators/test_core.py",
    "tests/protect/test_probes.py",
    "tests/harness/test_cli.py",
)

SYSTEM_FIXTURES = {"require", "lacking"}
# make, a C compiler with its binutils, and what every Linux system has.
BASIC_TOOLS = """
    make cc gcc gcc-ar gcc-ranlib addr2line ar as ld nm objcopy objdump ranlib readelf strip
    sh bash awk basename cat chmod cmp cp cut date dd dirname echo env false find getconf grep gzip
    head id kill ldd ln ls mkdir mktemp mv nice nohup nproc printf pwd readlink rm rmdir sed seq
    setsid sleep sort stat tail tar taskset tee test timeout touch tr true uname uniq wc xargs yes
"""
NEEDS_A_MARKER = (
    "This test has no marker, so it ran with only a C compiler, make and the basic utilities on "
    "its PATH. If it needs another program, use the `require` fixture or mark it `system`."
)


def is_basic(item):
    return not (item.get_closest_marker("system") or item.get_closest_marker("full"))


@pytest.hookimpl(tryfirst=True)  # before -m selects by marker
def pytest_collection_modifyitems(config, items):
    for item in items:
        if SYSTEM_FIXTURES.intersection(item.fixturenames):
            item.add_marker("system")
    if hasattr(config, "workerinput"):
        ranks = {config.rootpath / name: rank for rank, name in enumerate(LONGEST_FILES)}
        items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


@functools.cache
def basic_environment(config):
    folder = tempfile.TemporaryDirectory(prefix="allocbench-tools-")
    config.add_cleanup(folder.cleanup)
    Path(folder.name).chmod(0o755)  # some tests run programs as another user
    for name in BASIC_TOOLS.split():
        if found := shutil.which(name):
            Path(folder.name, name).symlink_to(found)
    # The compiler's path is part of each build's key, so this lets all tiers share their builds.
    return {"PATH": folder.name, "CC": os.environ.get("CC") or shutil.which("cc")}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with pytest.MonkeyPatch.context() as patch:
        if is_basic(item):
            for name, value in basic_environment(item.config).items():
                patch.setenv(name, value)
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and is_basic(item):
        report.sections.append(("Tier", NEEDS_A_MARKER))
    return report


def pytest_configure():
    """A shell's background job, or nohup, ignores these, and so would the programs under test."""
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # a handler, unlike SIG_IGN, ends at exec


@pytest.fixture(scope="session")
def shared_folder(request, tmp_path_factory):
    """A temporary folder that every worker of this test run sees."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if hasattr(request.config, "workerinput") else own


@pytest.fixture(scope="session", autouse=True)
def private_cache(shared_folder):
    """The tests build into a cache of their own, unless ALLOCBENCH_CACHE names one to reuse."""
    with pytest.MonkeyPatch.context() as patch:
        if "ALLOCBENCH_CACHE" not in os.environ:
            patch.setenv("ALLOCBENCH_CACHE", str(shared_folder / "cache"))
        # With no bytecode kept, each of hundreds of commands would compile pandas and matplotlib.
        if os.environ.get("PYTHONDONTWRITEBYTECODE"):
            patch.delenv("PYTHONDONTWRITEBYTECODE")
            patch.setenv("PYTHONPYCACHEPREFIX", str(shared_folder / "bytecode"))
        yield


@pytest.fixture(scope="session")
def once(shared_folder):
    """once(key, make) is a folder that make(folder) has filled, in whichever worker asked first.

    Keys are told apart by their repr. If `make` fails, the next caller starts afresh.
    """

    def filled(key, make):
        folder = shared_folder / "once" / hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        folder.parent.mkdir(exist_ok=True)
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.with_suffix(".done").exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                folder.with_suffix(".done").touch()
        return folder

    return filled


@pytest.fixture(scope="session")
def lacking():
    """lacking(reason) skips the test, except under CI=true, where it fails."""
    return pytest.fail if os.environ.get("CI") == "true" else pytest.skip


@pytest.fixture(scope="session")
def require():
    """require("perl") or require("/some/lib.so") gives its path.

    If it is missing the test is skipped, except under CI=true, where it fails.
    """

    def find(tool, package=None):
        found = tool if "/" in tool and Path(tool).exists() else shutil.which(tool)
        if found:
            return found
        reason = f"needs {tool}" + (f" (the package {package})" if package else "")
        if os.environ.get("CI") == "true":
            pytest.fail(f"{reason}; add it to .ci/packages.txt")
        pytest.skip(reason)

    return find


class Allocbench:
    """Runs the real command line in one folder."""

    command = (sys.executable, "-m", "allocbench")

    def __init__(self, cwd):
        self.cwd = cwd

    def __call__(self, *arguments, status=0, env=None, **options):
        done = subprocess.run(
            [*self.command, *map(str, arguments)],
            cwd=self.cwd,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            **options,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def refuses(self, *arguments, **options):
        """The one line with which bad usage is refused."""
        done = self(*arguments, status=2, **options)
        assert done.stdout == ""
        (message,) = done.stderr.splitlines()
        return message

    def rows(self, *folders):
        """Those of `report --format csv`, run in this process to save importing pandas again."""
        arguments = ["report", *map(str, folders), "--format", "csv"]
        with contextlib.chdir(self.cwd):
            done = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return list(csv.DictReader(io.StringIO(done.stdout)))


@pytest.fixture
def allocbench(tmp_path):
    """allocbench("run", ..., status=0) runs in tmp_path; see also .refuses and .rows."""
    return Allocbench(tmp_path)


@pytest.fixture(scope="session")
def compile_c(once):
    """compile_c(source, *flags) builds a C or C++ file once and gives the result's path."""

    def build(source, *flags):
        name = source.stem + (".so" if "-shared" in flags else "")
        compiler = "cc" if source.suffix == ".c" else "c++"
        command = [compiler, "-O1", "-D_GNU_SOURCE", "-pthread", source, *flags, "-o"]
        folder = once(command, lambda folder: subprocess.run([*command, folder / name], check=True))
        return folder / name

    return build


@pytest.fixture(scope="session")
def docker_api(lacking):
    with contextlib.ExitStack() as stack:
        try:
            reached = stack.enter_context(engine.reach())
        except UserError as error:
            lacking(str(error))
        yield reached.api


@pytest.fixture(scope="session")
def image(docker_api, require, once):
    """image(arch) builds it under a name of the tests' own. It stays, as the next run's cache."""
    require("mmdebstrap")

    def build(arch, name):
        command = ["image", "build", "--bootstrap", "--arch", arch, "--tag", name]
        done = subprocess.run(
            [sys.executable, "-m", "allocbench", *command], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-3000:]
        assert "Step 1/" in done.stderr
        assert done.stdout.split() == [name, docker_api.inspect_image(name)["Id"]]

    def built(arch=None):
        arch = arch or host.arch()
        name = f"allocbench-test:{arch}"
        once(name, lambda _: build(arch, name))
        return name

    return built


@pytest.fixture
def docker(image):
    """The flags that put a measuring command into a container."""
    return ("--executor", "docker", "--image", image())
