"""Reports on recorded samples, whose right answers are known."""

import gzip
import json

import pytest

import allocbench as api
import recording
from allocbench import UserError, store
from allocbench.base import host
from allocbench.model.allocators import Allocator
from allocbench.model.cost import BenchmarkCase, Metric
from allocbench.render import formats
from allocbench.reports.folders import make_report

COST = {"glibc": {"a": 1, "b": 1, "c": 1}, "slow": {"a": 2, "b": 8, "c": 0.5}}


@pytest.fixture
def record(tmp_path):
    """Stores a run in which `slow` costs what COST says, after `edit` has seen each sample."""

    def make(edit=lambda sample: None, label="slow", metrics=None, emulated=False, blocks=3):
        cases = [BenchmarkCase("s", name, [], metrics=metrics or {}) for name in "abc"]
        allocators = [
            Allocator("glibc", "glibc", "system"),
            Allocator(label, "x", "reimplementation"),
        ]
        plan = recording.cost_plan(cases, allocators, blocks)

        def fields_of(job):
            cost = COST.get(job.allocator, COST["slow"])[plan.cases[job.case].benchmark]
            value = cost * (1 + job.spec.block)  # drift, which pairing must cancel
            names = {"time": ["time", "cpu", "max_rss"], "memory": ["memory"], "warm-up": []}
            return {"output": "same", "metrics": dict.fromkeys(names[job.spec.pass_], value)}

        run = recording.made_up(plan, fields_of, edit, emulated=emulated)
        return recording.save(tmp_path / "r", run)

    return make


def report_of(folder):
    return make_report(*recording.analyses(folder))


def row(report, benchmark, allocator="slow", metric="time"):
    indexed = report.frame.set_index(["benchmark", "allocator", "metric"])
    return indexed.loc[benchmark, allocator, metric]


def render(folder, name):
    return formats.find(name).render([report_of(folder)], False)


def test_ratios_are_paired_and_the_mean_is_geometric(record):
    report = report_of(record())
    assert not report.failed
    for benchmark, ratio in (("a", 2), ("b", 8), ("c", 0.5), ("geomean", 2)):
        for metric in ("time", "cpu", "memory", "max_rss"):
            found = row(report, benchmark, metric=metric)
            assert [found.ratio, found.ci_low, found.ci_high] == pytest.approx([ratio] * 3)
            assert (found.n, found.status) == (3, "ok")


def test_one_failure_voids_the_cell_and_is_dropped_from_the_mean(record):
    def crash(sample):
        if sample["job"] == "s/b/t1/time-2/slow":
            sample.update(status="signal", detail="killed by SIGABRT", metrics={})

    report = report_of(record(crash))
    assert report.failed
    assert row(report, "b").status == "signal"
    assert row(report, "b")[["value", "ratio"]].isna().all()
    assert row(report, "geomean").ratio == pytest.approx(1)
    assert any(note.startswith("Dropped") and note.endswith(": b.") for note in report.notes)


def test_wrong_output_fails_unless_the_baselines_varies(record):
    def differ(sample):
        if sample["case"] == "s/a/t1" and sample["allocator"] == "slow":
            sample["output"] = "other"
        if sample["case"] == "s/b/t1":
            sample["output"] = sample["job"]

    folder = record(differ)
    assert [row(report_of(folder), name).status for name in "ab"] == ["wrong-output", "ok"]
    wrong = api.load(folder).query("status == 'wrong-output'")
    assert len(wrong) == 6
    assert wrong.time.isna().all()


def test_a_score_is_turned_into_cost(record):
    def score(sample):
        if "time" in sample["metrics"]:
            sample["metrics"] |= {"score": 100 / sample["metrics"]["time"], "time": 5}

    report = report_of(record(score, metrics={"score": Metric("ops/s", "higher", "x")}))
    assert row(report, "b", metric="score").ratio == pytest.approx(8)
    assert row(report, "b")[["ratio"]].isna().all()
    assert row(report, "geomean").ratio == pytest.approx(2)


def test_noise_and_short_runs_are_marked(record):
    def jitter(sample):
        if sample["case"] == "s/a/t1" and "time" in sample["metrics"]:
            noise = [0.9, 1.0, 1.2][sample["block"] - 1] if sample["allocator"] == "slow" else 1
            sample["metrics"]["time"] = 0.05 * noise

    text = render(record(jitter), "table")
    assert ["a*", "0.0500", "s", "~1.03×", "0.71–1.47"] in map(str.split, text.splitlines())
    assert "~8.00" not in text
    assert "Re-implementations" in text


def test_a_workload_that_changes_when_watched_is_named(record):
    def watch(sample):
        if sample["pass"] == "memory":
            changed = sample["job"].startswith("s/b/") and sample["allocator"] == "slow"
            sample["watched_max_rss"] = sample["metrics"]["memory"] * (4 if changed else 1)

    assert "Doubt the memory of b under slow:" in render(record(watch), "table")


def test_json_has_null_where_there_is_no_interval(record):
    rows = json.loads(render(record(blocks=1), "json"))
    assert {(r["ci_low"], r["ci_high"], r["n"], r["emulated"]) for r in rows} == {
        (None, None, 1, False)
    }


def test_emulated_samples_give_no_ratio(record):
    assert report_of(record(emulated=True)).frame.ratio.isna().all()


def test_names_stay_text(record):
    folder = record(label="=[red]a|b*<i>\x1b")
    assert "=[red]a|b*<i>\\x1b" in render(folder, "table")
    assert r"| =\[red\]a\|b\*&lt;i&gt;\\x1b |" in render(folder, "md")
    assert ",'=[red]a" in render(folder, "csv")


def test_every_prefix_of_a_run_can_be_reported(record):
    folder = record(blocks=2)
    lines = (folder / "samples.jsonl").read_text().splitlines(keepends=True)
    for count in range(len(lines)):
        (folder / "samples.jsonl").write_text("".join(lines[:count]))
        assert "Incomplete" in render(folder, "table")
        assert len(api.load(folder)) == count


def test_compressed_samples_are_read_but_not_added_to(record):
    plain = record() / "samples.jsonl"
    folder, compressed = plain.parent, plain.with_name("samples.jsonl.gz")
    before = store.read(folder)
    documents = store.read_documents(before)
    compressed.write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    assert store.read(folder).samples == before.samples
    assert store.read_documents(before) == documents
    with pytest.raises(UserError, match="gunzip"):
        store.Writer(folder)
    assert not plain.exists()
    compressed.write_bytes(compressed.read_bytes()[:-20])
    with pytest.raises(UserError, match=r"samples\.jsonl\.gz: damaged"):
        store.read(folder)


def test_a_torn_last_line_is_skipped_and_then_mended(record):
    path = record() / "samples.jsonl"
    whole = path.read_bytes()
    last = store.read(path.parent).samples[-1]
    path.write_bytes(whole[:-20])
    with pytest.warns(store.StoreWarning, match=r"samples\.jsonl:39: .*torn"):
        assert len(store.read(path.parent).samples) == 38
    with store.Writer(path.parent) as writer:
        writer.append(last)
    assert path.read_bytes() == whole


@pytest.mark.parametrize(
    "damage",
    [
        lambda lines: lines[4][:30] + "\n",
        lambda lines: "[]\n",
        lambda lines: lines[0],
        lambda lines: lines[4].replace('"memory":', '"memory":"big","x":'),
        lambda lines: lines[4].replace('"job":"', '"job":"other'),
    ],
)
def test_other_damage_is_refused_with_its_line(record, damage):
    path = record() / "samples.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([*lines[:4], damage(lines), *lines[5:]]))
    with pytest.raises(UserError, match=r"samples\.jsonl:5: damaged"):
        store.read(path.parent)


def test_a_newer_format_is_refused(record):
    path = record() / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(UserError, match=r"run\.json:1: format version 99"):
        store.read(path.parent)


def test_a_folder_has_one_writer_at_a_time(record):
    folder = record()
    with store.Writer(folder), pytest.raises(UserError, match="another allocbench"):
        store.Writer(folder)


def test_a_load_that_has_ended_does_not_make_the_machine_busy(monkeypatch):
    monkeypatch.setattr("os.getloadavg", lambda: (5000.0, 5000.0, 5000.0))
    assert host.describe().load < 5000


def test_an_interrupted_run_names_the_blocks_that_it_has(record):
    folder = record(blocks=6)
    lines = (folder / "samples.jsonl").read_text().splitlines(keepends=True)
    kept = [line for line in lines if json.loads(line)["block"] <= 2]
    (folder / "samples.jsonl").write_text("".join(kept))
    assert report_of(folder).tables[0].title.endswith("interval, 2 blocks")
