"""`allocbench reproduce`, as a user runs it."""

import json
import math
import signal
import subprocess
import time

import pytest

import allocbench as api
from allocbench import papers, store
from allocbench.measure.cost.analysis import CostAnalysis
from allocbench.papers.record import Record

LISTED = {
    "freeguard": "f4 t2 t3 t4 t5",
    "s2malloc": "f3 f5 f6 t2 t3 t4 t5 t6 t7 t8 t9 t10 t11",
    "heapserver": "s6.1 f6 f7 f8 f9 f10",
    "dangzero": "s6.1 s6.6 f5 f6 f8 f9 f10 t3",
    "metalloc": "f3 s4",
}
NO_TREES = dict.fromkeys(("PARSECDIR", "SPEC", "MIMALLOC_BENCH_DIR"), "")


@pytest.mark.parametrize("name", LISTED)
def test_with_no_results_each_exhibit_says_so_and_draws_nothing(name, tmp_path):
    sheets = list(papers.load(name, tmp_path))
    assert {s.name[0] + s.name.split()[1] for s in sheets} == set(LISTED[name].split())
    for sheet in sheets:
        assert "has no results named" in sheet.missing
        assert not sheet.figures
        assert not sheet.tables


def test_what_a_paper_has_no_experiment_for_is_named(allocbench, tmp_path):
    shown = allocbench("reproduce", "dangzero", "--dry-run", env=NO_TREES).stdout
    assert "Not reproduced from DangZero: figure 7" in shown
    assert "Not reproduced: figure 7" in papers.load("dangzero", tmp_path)._repr_markdown_()


@pytest.mark.system
def test_a_paper_is_interrupted_resumed_and_drawn(allocbench, tmp_path):
    out = tmp_path / "my résults"
    command = [*allocbench.command, "reproduce", "metalloc", "--smallest", "--out", out]
    samples = out / "apps-metalloc" / "samples.jsonl"
    with pytest.MonkeyPatch.context() as patch:
        for name in NO_TREES:
            patch.delenv(name, raising=False)
        first = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    while first.poll() is None and not (samples.exists() and samples.read_text()):
        time.sleep(0.02)
    first.send_signal(signal.SIGTERM)
    assert "reproduce --resume" in first.communicate()[1]
    assert first.returncode == 130
    kept = samples.read_text()

    done = allocbench("reproduce", "--resume", out, env=NO_TREES)
    assert samples.read_text().startswith(kept)
    assert "in place of SPEC CPU2006: no SPEC CPU2006 tree was given" in done.stdout
    record = json.loads((out / "reproduce.json").read_text())
    assert not record["left_out"]
    assert {entry["size"] for entry in record["started"].values()} == {"test"}
    folder = out / "figures" / "metalloc"
    assert (folder / "figure-3.pdf").read_bytes().startswith(b"%PDF")
    assert r"3.7\%" in (folder / "figure-3.tex").read_text()

    # The table's figure is the raw samples' ratio to the untracked heap, and not to glibc.
    raw = api.load(samples.parent)
    logs = (
        raw[raw["pass"] == "time"]
        .groupby("allocator")["time"]
        .agg(lambda t: t.map(math.log).mean())
    )
    percent = 100 * math.expm1(logs["metalloc-8B"] - logs["metalloc-off"])
    mean = CostAnalysis(store.read(samples.parent), "metalloc-off").overall("metalloc-8B", "time")
    percent = 100 * ((1 + percent / 100) * math.exp(mean.logs.correction) - 1)  # for turns
    (table,) = papers.load("metalloc", out)["figure 3"].tables
    found = {row[2].text: row[3].text for row in table.rows if row[0].text == "8B"}
    assert found["paper, section 4"] == "3.7%"
    assert float(found["measured"].strip("~%")) == pytest.approx(percent, abs=0.51)


@pytest.mark.full
def test_a_folder_is_neither_overwritten_nor_resumed_as_another_paper(allocbench, tmp_path):
    Record(["metalloc"]).write(tmp_path)
    assert "already holds results" in allocbench.refuses("reproduce", "metalloc", "--out", tmp_path)
    assert "not the ones" in allocbench.refuses("reproduce", "dangzero", "--resume", tmp_path)


@pytest.mark.full
def test_a_dry_run_and_a_hopeless_budget_write_nothing(allocbench, tmp_path):
    shown = allocbench("reproduce", "freeguard", "--dry-run", "--skip", "cves", env=NO_TREES).stdout
    assert "allocbench run --suite apps" in shown
    assert "Left out cves: not asked for." in shown
    assert "the budget lacks" in allocbench.refuses("reproduce", "metalloc", "--budget", "1s")
    assert not list(tmp_path.iterdir())


def test_killing_reproduce_ends_its_measurement(allocbench, tmp_path):
    command = [
        *allocbench.command,
        "reproduce",
        "freeguard",
        "--only",
        "probes",
        "--out",
        tmp_path / "o",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("Running ") for line in process.stderr)
        process.kill()
        # The pipe closes when the child has ended too.
        assert "Interrupted, with every finished sample kept" in process.stderr.read()
