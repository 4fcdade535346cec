"""Plans on a real one-node Slurm of the tests' own. A user's cluster is never touched."""

import json
import os
import shutil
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


@pytest.mark.full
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


@pytest.mark.full
def test_turns(allocbench, out):
    busy = "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done"
    flags = ["-a", "again=glibc", "--repeat", 2, "--out", "out"]
    done = allocbench("run", "--executor", "slurm", *flags, "--", "sh", "-c", busy)
    assert all("turns" in s for s in out.samples if s["pass"] == "time"), done.stdout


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


CHECK = ("check", "--executor", "slurm", "-a", "glibc", "-b", "size_max", "--out", "out")


@pytest.fixture
def wrap(tmp_path_factory):
    """wrap(name=script) gives a PATH on which each script stands before that command, as $real."""

    def make(**scripts):
        folder = tmp_path_factory.mktemp("wrappers")
        for name, script in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\nreal={shutil.which(name)}\n{script}\n")
            (folder / name).chmod(0o755)
        return {"PATH": f"{folder}:{os.environ['PATH']}"}

    return make


def test_neither_a_hidden_partition_nor_a_filter_hides_the_job(allocbench, wrap):
    # Slurm hides no partition from root.
    become = "" if os.getuid() else "setpriv --reuid=65534 --regid=65534 --clear-groups"
    env = wrap(squeue=f'exec {become} $real "$@"')
    env |= {"SQUEUE_STATES": "SUSPENDED", "SQUEUE_PARTITION": "main", "SQUEUE_USERS": "daemon"}
    allocbench(*CHECK, "--sbatch=--partition=unlisted", env=env)
    assert [row["verdict"] for row in allocbench.rows("out")] == ["pass"]


def test_a_job_is_followed_on_the_cluster_that_took_it(allocbench, wrap):
    """A second cluster needs Slurm's database, so ours poses as `far` behind two wrappers."""
    squeue = """
        case "$*" in *--clusters=far*) echo "CLUSTER: far" ;; *) exit ;; esac
        for word; do shift; [ "$word" = --clusters=far ] || set -- "$@" "$word"; done
        exec $real "$@"
    """
    allocbench(*CHECK, env=wrap(sbatch='echo "$($real "$@");far"', squeue=squeue))
    assert [row["verdict"] for row in allocbench.rows("out")] == ["pass"]


def test_a_job_that_cannot_be_seen_is_cancelled(allocbench, wrap):
    env = wrap(squeue="true") | {"SCANCEL_PARTITION": "unlisted"}
    said = allocbench(*CHECK, "--sbatch=--hold", env=env, status=2).stderr
    assert "squeue does not list it" in said
    assert not queue()


@pytest.mark.parametrize("extra", [0, 3], ids=["as many as a node has", "more"])
def test_threads_get_their_cpus_on_a_shared_node(allocbench, tmp_path, out, extra):
    cpus = len(os.sched_getaffinity(0))
    (tmp_path / "wide.toml").write_text(
        "[benchmarks.cpus]\n"
        "command = ['sh', '-c', 'echo cpus=$(nproc) threads={threads}']\n"
        "score = { pattern = 'cpus=(\\d+)', unit = 'CPUs', better = 'higher' }\n"
    )
    flags = ["--suite", "wide.toml", "--threads", cpus + extra, "-a", "glibc", "--repeat", 1]
    done = allocbench("run", "--executor", "slurm", "--share-nodes", *flags, "--out", "out")
    assert [float(r["value"]) for r in allocbench.rows("out") if r["metric"] == "score"] == [cpus]
    report = " ".join(done.stdout.split())
    assert "The nodes were shared" in report
    assert report.count(f"threads share {cpus} CPUs") == bool(extra)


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
