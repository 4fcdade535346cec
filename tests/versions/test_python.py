"""The oldest release of each dependency that pyproject.toml allows, in a second environment."""

import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BRIEFLY = ("-b", "churn", "--size", "test", "--repeat", 2)


@pytest.fixture(scope="module")
def oldest_python(lacking, tmp_path_factory):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    oldest = ">={}.{}".format(*sys.version_info)
    if project["requires-python"] != oldest:
        lacking("needs the oldest supported Python, for which the oldest releases have wheels")
    pins = [requirement.replace(">=", "==") for requirement in project["dependencies"]]
    assert all("==" in pin for pin in pins), "every dependency must declare its minimum"
    folder = tmp_path_factory.mktemp("oldest")
    venv.create(folder, symlinks=True)
    install = ["install", "--quiet", "--no-compile", "--only-binary=:all:", *pins]
    subprocess.run([sys.executable, "-m", "pip", "--python", folder, *install], check=True)
    return folder / "bin/python"


@pytest.fixture
def oldest(allocbench, oldest_python, monkeypatch):
    """The command line in that environment. Its `rows` still come from this one."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "harness"))
    monkeypatch.setenv("PATH", f"{oldest_python.parent}:{os.environ['PATH']}")
    allocbench.command = (oldest_python, "-m", "allocbench")
    return allocbench


def test_measuring_and_reporting(oldest, tmp_path):
    assert "reproduce" in oldest("--help").stdout
    assert "list of whole numbers" in oldest.refuses("run", "--threads", "two")
    # A new plugin is in no cache, so the oldest CMake and Ninja have to build it.
    oldest("new", "mine")
    cost = oldest("run", "-a", "./mine", *BRIEFLY, "--out", "cost").stdout
    assert "×" in cost
    assert (tmp_path / "cost/overhead.png").exists()
    oldest("protect", "-a", "./mine", "-b", "double_free", "--trials", 2, "--out", "bugs")
    oldest("report", "cost", "bugs", "--output", "page.html")
    assert "data:image/svg" in (tmp_path / "page.html").read_text()
    assert "churn" in oldest("compare", "cost", "cost", "--fail-above", "5%").stdout


def test_an_unset_field_is_false(oldest_python):
    """Records rely on this, which msgspec has done since 0.20."""
    subprocess.run([oldest_python, "-c", "from msgspec import UNSET; assert not UNSET"], check=True)


@pytest.mark.full
def test_the_docker_executor(oldest, docker):
    oldest("check", *docker, "-a", "glibc", "-b", "size_max", "--out", "out")
    assert [row["verdict"] for row in oldest.rows("out")] == ["pass"]
