"""A run survives being stopped at any moment."""

import json
import os
import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest

from allocbench.base import host, paths
from allocbench.execute.executors import local
from allocbench.execute.launcher import Command
from allocbench.model.plan import Block, Job, Kind, Plan
from allocbench.model.samples import Sample, Status

pytestmark = pytest.mark.system

# Its fourth run starts a daemon and hangs.
SCRIPT = """
echo >> runs
if [ "$(wc -l < runs)" = 4 ]; then setsid sleep 600 & echo $! $$ > ids; mv ids pids; wait; fi
"""


def job_ids(folder):
    return [json.loads(line)["job"] for line in (folder / "samples.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stop_and_resume(allocbench, forwarder, tmp_path, eventually, number):
    flags = ["run", "-a", str(forwarder), "--repeat", "2"]
    command = ["--", "sh", "-c", SCRIPT]
    with subprocess.Popen(
        [*allocbench.command, *flags, "--out", "out", *command],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as harness:
        try:
            eventually((tmp_path / "pids").exists)
            assert "another allocbench" in allocbench.refuses("run", "--resume", "out")
        finally:
            os.killpg(harness.pid, number)
        said = harness.communicate()[1]
    if number != signal.SIGKILL:
        assert harness.returncode == 130
        assert "allocbench run --resume out" in said
    pids = (tmp_path / "pids").read_text().split()
    eventually(lambda: not any(Path("/proc", pid).exists() for pid in pids))

    before = job_ids(tmp_path / "out")
    assert len(before) == 3
    assert "other work" in allocbench.refuses("run", "--resume", "out", "--repeat", 9, *command)
    # With and without the flags of the first command line.
    again = [*flags, "--resume", "out", *command]
    allocbench(*(again if number == signal.SIGINT else ["run", "--resume", "out"]))
    after = job_ids(tmp_path / "out")
    assert after[:3] == before
    assert len(after) == len(set(after)) == 9


def test_resume_refuses_to_mix(allocbench, forwarder, tmp_path):
    library = Path(shutil.copy(forwarder, tmp_path))
    allocbench("run", "-a", library, "--repeat", 1, "--out", "out", "--", "true")
    samples, header = tmp_path / "out/samples.jsonl", tmp_path / "out/run.json"
    samples.write_text(kept := samples.read_text().splitlines(keepends=True)[0])

    polled = {"ALLOCBENCH_MEMORY_METHOD": "polled"}
    assert "would be polled" in allocbench.refuses("run", "--resume", "out", env=polled)
    library.write_bytes(library.read_bytes() + b"\0")
    assert "library of forwarder has changed" in allocbench.refuses("run", "--resume", "out")
    shutil.copy(forwarder, library)
    header.write_text(header.read_text().replace('"kernel": "', '"kernel": "old-'))
    assert "kernel was old-" in allocbench.refuses("run", "--resume", "out")
    assert samples.read_text() == kept


def test_scratch_left_by_a_killed_run_is_swept_but_not_a_live_one():
    with paths.scratch() as live:
        stale = live.with_name(f"{live.name}-stale")
        stale.mkdir()
        with paths.scratch():
            assert live.exists()
            assert not stale.exists()


class Collector(list):
    def building(self, what): ...
    def started(self, job): ...

    finished = list.append


@pytest.mark.skipif(host.cpus() < 2, reason="needs two CPUs")
def test_parallel_jobs_overlap_and_are_cancelled_together(tmp_path):
    """The first two jobs each wait for the other. Of the last two, one hangs and one raises."""
    scripts = {
        "a": "touch a; until [ -e b ]; do sleep 0.01; done",
        "b": "touch b; until [ -e a ]; do sleep 0.01; done",
        "hangs": "echo $$ > id; mv id pid; exec sleep 600",
        "raises": "until [ -e pid ]; do sleep 0.01; done",
    }

    def perform(bench, job):
        with bench.folder() as folder:
            command = Command(["sh", "-c", scripts[job.id]], cwd=tmp_path, timeout=120)
            failure = bench.run(command, None, folder).failure()
        if job.id == "raises":
            raise KeyboardInterrupt
        return Sample(*job.identity, failure.status if failure else Status.OK)

    jobs, samples = [Job(name, "", "", None) for name in scripts], Collector()
    plan = Plan(Kind.CHECK, host.arch(), 0, [], {}, [Block("all", jobs)], None, parallel=True)
    with local.session(plan, lambda _, bench: partial(perform, bench), samples) as session:
        session.perform_blocks([Block("pair", jobs[:2])])
        with pytest.raises(KeyboardInterrupt):
            session.perform_blocks([Block("rest", jobs[2:])])
    assert {sample.job: sample.status for sample in samples} == {"a": "ok", "b": "ok"}
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()
