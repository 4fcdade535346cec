"""What every test folder shares."""

import csv
import functools
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from allocbench import UserError, host
from allocbench.execute.executors.docker import engine


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """The tests build into a cache of their own, unless ALLOCBENCH_CACHE names one to reuse."""
    with pytest.MonkeyPatch.context() as patch:
        if "ALLOCBENCH_CACHE" not in os.environ:
            patch.setenv("ALLOCBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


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
        report = self("report", *folders, "--format", "csv").stdout
        return list(csv.DictReader(io.StringIO(report)))


@pytest.fixture
def allocbench(tmp_path):
    """allocbench("run", ..., status=0) runs in tmp_path; see also .refuses and .rows."""
    return Allocbench(tmp_path)


@pytest.fixture(scope="session")
def compile_c(tmp_path_factory):
    """compile_c(source, *flags) builds a C or C++ file once and gives the result's path."""

    @functools.cache
    def build(source, *flags):
        suffix = ".so" if "-shared" in flags else ""
        result = tmp_path_factory.mktemp("compiled") / f"{source.stem}{suffix}"
        compiler = "cc" if source.suffix == ".c" else "c++"
        command = [compiler, "-O1", "-D_GNU_SOURCE", "-pthread", source, *flags, "-o", result]
        subprocess.run(command, check=True)
        return result

    return build


@pytest.fixture(scope="session")
def docker_api(lacking):
    try:
        with engine.reach() as reached:
            reached.api.ping()
    except UserError as error:
        lacking(str(error))
    return reached.api


@pytest.fixture(scope="session")
def image(docker_api, require):
    """image(arch) builds it under a name of the tests' own. It stays, as the next run's cache."""
    require("mmdebstrap")

    @functools.cache
    def build(arch=None):
        arch = arch or host.arch()
        name = f"allocbench-test:{arch}"
        command = ["image", "build", "--bootstrap", "--arch", arch, "--tag", name]
        done = subprocess.run(
            [sys.executable, "-m", "allocbench", *command], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-3000:]
        assert "Step 1/" in done.stderr
        assert done.stdout.split() == [name, docker_api.inspect_image(name)["Id"]]
        return name

    return build


@pytest.fixture
def docker(image):
    """The flags that put a measuring command into a container."""
    return ("--executor", "docker", "--image", image())
