"""`run --timing`, from the command line."""

import json

import pytest

pytestmark = pytest.mark.system

TWICE = ("-a", "twice=glibc:env.FACTOR=2")
BRIEF = ("--repeat", 2, "--memory-repeat", 1, "--out", "out")


def timed(folder):
    samples = map(json.loads, (folder / "samples.jsonl").read_text().splitlines())
    return [sample for sample in samples if sample["pass"] == "time"]


def methods(allocbench, folder="out"):
    return {row["timing"] for row in allocbench.rows(folder) if row["metric"] == "time"}


def test_a_busy_program_takes_turns_and_resumes_in_them(allocbench, worker, tmp_path):
    done = allocbench("run", *TWICE, "-a", "heapserver", *BRIEF, "--", worker, "plain", 0.1)
    assert "2 blocks, in turns" in done.stdout
    samples = timed(tmp_path / "out")
    assert [bool(sample["turns"].get("alone")) for sample in samples] == [True] * 3 + [False] * 3
    # The worker stops by its own CPU clock, so no load on the machine can bring these down.
    for sample in samples:
        assert sample["metrics"]["time"] >= (0.2 if sample["allocator"] == "twice" else 0.1)

    log = tmp_path / "out/samples.jsonl"
    lines = log.read_text().splitlines(keepends=True)
    baseline = [line for line in lines[-3:] if json.loads(line)["allocator"] == "glibc"]
    log.write_text("".join(lines[:-3] + baseline))
    allocbench("run", "--resume", "out")
    resumed = timed(tmp_path / "out")[-2:]
    assert all(sample["turns"]["baseline"]["time"] for sample in resumed)
    assert methods(allocbench) == {"turns"}


def test_two_copies_of_a_command_that_writes_are_never_alive(allocbench, worker, tmp_path):
    script = f"mkdir lock || touch damaged; {worker} plain 0.06; rmdir lock"
    done = allocbench("run", *TWICE, *BRIEF, "--", "sh", "-c", script)
    assert f"Timed serially, because it writes to {tmp_path}/lock" in done.stdout
    assert not (tmp_path / "damaged").exists()
    assert methods(allocbench) == {"serial"}
    assert len(timed(tmp_path / "out")) == 4


def test_a_program_that_works_until_a_deadline_is_serial(allocbench, worker):
    done = allocbench("run", *TWICE, "--control", *BRIEF, "--", worker, "deadline", 0.08)
    assert "goes by the clock" in done.stdout
    assert methods(allocbench) == {"serial"}


def test_forced_turns_are_marked_and_compare_with_serial(allocbench, worker):
    command = ("--", "sh", "-c", f"echo > log; {worker} plain 0.06")
    done = allocbench("run", *TWICE, "--timing", "turns", *BRIEF, *command)
    assert "took turns as asked, although it writes to" in done.stdout
    allocbench("run", *TWICE, "--timing", "serial", *BRIEF[:-1], "old", *command)
    assert (methods(allocbench), methods(allocbench, "old")) == ({"turns"}, {"serial"})
    compared = allocbench("compare", "old", "out", "--fail-above", "900%")
    assert "in turns in one run and serially in the other" in compared.stdout


@pytest.mark.parametrize(("mib", "groups"), [(60, 2), (20, 0)])
def test_allocators_that_do_not_fit_together_are_split(allocbench, worker, tmp_path, mib, groups):
    limit = {"SLURM_MEM_PER_NODE": str(mib)}
    done = allocbench("run", *TWICE, "--control", *BRIEF, "--", worker, "plain", 0.06, env=limit)
    records = [s["turns"] for s in timed(tmp_path / "out") if s["block"] == 1 and "turns" in s]
    if groups:
        assert sum("baseline" in record for record in records) == groups - 1
    else:
        assert "no room for a second copy" in done.stdout
        assert not records
