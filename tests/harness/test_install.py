"""The wheel carries everything that a run builds from."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]


@pytest.mark.system
def test_a_wheel_runs_outside_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path / "site packages"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    script = (
        "import sys; sys.path.insert(0, sys.argv.pop(1))\n"
        "from allocbench import cli\n"
        "from allocbench.base import paths\n"
        "print(paths.DATA)\n"
        "cli.main()"
    )

    def installed(*arguments):
        command = [sys.executable, "-c", script, site, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert done.stdout.startswith(str(site / "allocbench" / "data"))
        return done.stdout

    installed("new", "mine")
    assert "mine" in installed("check", "-a", "./mine", "-b", "size_max", "-b", "zero_size")
    flags = ("-a", "example", "-b", "churn", "-b", "python", "--size", "test", "--repeat", "1")
    assert "geomean" in installed("run", *flags)
