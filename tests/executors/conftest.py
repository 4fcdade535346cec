import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest


class Results:
    def __init__(self, folder):
        self.folder = folder

    @property
    def header(self):
        return json.loads((self.folder / "run.json").read_text())

    @property
    def samples(self):
        path = self.folder / "samples.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def assert_complete(self, earlier=()):
        """Each job has one good sample, and those taken earlier are still the first."""
        planned = [job["id"] for block in self.header["plan"]["blocks"] for job in block["jobs"]]
        assert sorted(sample["job"] for sample in self.samples) == sorted(planned)
        assert {sample["status"] for sample in self.samples} == {"ok"}
        assert self.samples[: len(earlier)] == list(earlier)


@pytest.fixture
def out(tmp_path):
    """What `--out out` wrote."""
    return Results(tmp_path / "out")


class Background(subprocess.Popen):
    def until(self, condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert self.poll() is None, self.stderr.read()
            assert time.monotonic() < deadline, "gave up waiting"
            time.sleep(0.1)

    def ending(self):
        said = self.communicate(timeout=300)[1]
        assert "Traceback" not in said, said
        return self.returncode, said


@pytest.fixture
def background(allocbench):
    """`with background(arguments...) as harness` starts the command line without waiting."""

    @contextmanager
    def start(*arguments, env=None):
        with Background(
            [*allocbench.command, *map(str, arguments)],
            cwd=allocbench.cwd,
            env=os.environ | (env or {}),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as harness:
            try:
                yield harness
            finally:
                with suppress(ProcessLookupError):
                    harness.send_signal(signal.SIGTERM)

    return start
