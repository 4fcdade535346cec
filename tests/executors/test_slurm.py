"""Plans on a real one-node Slurm of the tests' own. A user's cluster is never touched."""

import json
import os
import signal
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from allocbench.execute.executors import slurm
from allocbench.model.plan import Block, Job

SCRIPT = Path(__file__).parents[2] / ".ci" / "slurm"
# The warm-up, then blocks of two. The fifth run is the second of its block, and waits for `go`.
SCRIPTED = (
    *("run", "--executor", "slurm", "-a", "again=glibc", "--repeat", 2, "--out", "out"),
    *("--", "sh", "-c"),
    'echo >> runs; if [ "$(wc -l < runs)" = 5 ]; then '
    "touch waiting; until [ -e go ]; do sleep 0.1; done; fi",
)


@pytest.fixture(scope="module", autouse=True)
def cluster(require, lacking):
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
            patch.delenv(name)
        if started := os.environ.get("ALLOCBENCH_TEST_SLURM_CONF"):
            patch.setenv("SLURM_CONF", started)
            yield
            return
        require("sbatch", "slurm-client")
        for daemon, package in {"slurmctld": None, "slurmd": None, "munged": "munge"}.items():
            require(f"/usr/sbin/{daemon}", package)
        if os.getuid():
            lacking("needs root, to start Slurm")
        subprocess.run([SCRIPT, "start", folder], check=True)
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        yield
        subprocess.run([SCRIPT, "stop", folder], check=True)


def queue(columns="%i"):
    return subprocess.check_output(["squeue", "--noheader", f"--format={columns}"], text=True)


def waiting(out):
    return lambda: (out.folder.parent / "waiting").exists() and len(out.samples) == 3


def test_quick(allocbench, tmp_path, out):
    flags = ["-a", "guarder", "--size", "test", "--repeat", 2, "--array-size", 3, "--out", "out"]
    done = allocbench("run", "--executor", "slurm", "--sbatch=--time=20", *flags)
    assert "an array of 3" in done.stderr
    out.assert_complete()
    assert {sample["node"] for sample in out.samples} == {"localhost"}
    rows = [row for row in allocbench.rows("out") if row["metric"] == "time"]
    assert {(row["host"], row["n"]) for row in rows} == {("testbed", "2")}
    assert list(tmp_path.iterdir()) == [out.folder]
    assert not (out.folder / "slurm").exists()


@pytest.mark.parametrize("how", ["interrupt", "cancel"])
def test_a_broken_block_is_run_again_whole(allocbench, background, tmp_path, out, how):
    with background(*SCRIPTED) as harness:
        harness.until(waiting(out))
        job, sharing, cpus = queue("%A %h %C").split()
        assert (sharing, cpus) == ("NO", str(len(os.sched_getaffinity(0))))
        if how == "interrupt":
            harness.send_signal(signal.SIGINT)
        else:
            subprocess.run(["scancel", job], check=True)
        status, said = harness.ending()
    assert status == (130 if how == "interrupt" else 1)
    assert "--resume out" in said
    assert not queue()
    before = out.samples
    assert sorted(Counter(s["job"].rpartition("/")[0] for s in before).values()) == [1, 2]
    allocbench("run", "--resume", "out")
    out.assert_complete(before)
    assert len((tmp_path / "runs").read_text()) == 9 + 2


def test_resume_takes_over_the_array_of_a_killed_run(allocbench, background, tmp_path, out):
    with background(*SCRIPTED) as harness:
        harness.until(waiting(out))
        harness.kill()
    before = out.samples
    assert queue()
    (tmp_path / "go").touch()
    assert "Submitted" not in allocbench("run", "--resume", "out").stderr
    out.assert_complete(before)
    assert len((tmp_path / "runs").read_text()) == 9


def test_an_unlike_node_takes_no_samples(allocbench, out):
    flags = ["-a", "glibc", "-b", "size_max", "--out", "out"]
    allocbench("check", "--executor", "slurm", "--share-nodes", *flags)
    header = out.header
    header["provenance"]["host"]["cpu"] = "another model"
    (out.folder / "run.json").write_text(json.dumps(header))
    (out.folder / "samples.jsonl").write_text("")
    assert "was another model" in allocbench("check", "--resume", "out", status=1).stderr
    assert not out.samples


def test_refusals(allocbench, tmp_path):
    check = ("check", "-a", "glibc", "--executor", "slurm")
    assert "partition" in allocbench.refuses(*check, "--sbatch=--partition=none")
    assert "an option of sbatch" in allocbench.refuses(*check, "--sbatch=time=1")
    assert "login node" in allocbench.refuses(*check, env={"PATH": "/nowhere"})
    assert not list(tmp_path.iterdir())


def test_a_case_stays_in_one_task_and_in_order():
    blocks = [Block(c + n, [Job(c + n + a, a, c, None) for a in "yx"]) for n in "12" for c in "abc"]
    assert slurm.split(blocks, 2) == [
        ["a1y", "a1x", "c1y", "c1x", "a2y", "a2x", "c2y", "c2x"],
        ["b1y", "b1x", "b2y", "b2x"],
    ]
    assert len(slurm.split(blocks, 64)) == 3
