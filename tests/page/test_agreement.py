"""Every table, chart and card gives the same answer for the same samples, in any order."""

import math
import shutil

import pytest

import recording
from allocbench import figures, overview, results
from allocbench.reports.compare import protection
from allocbench.reports.folders import make_report
from allocbench.reports.tradeoff import report as tradeoffs


def ranking(*folders):
    return tradeoffs.reports(recording.analyses(*folders))[0]


def stopped(*folders):
    row = ranking(*folders).frame.set_index("allocator").loc["x"]
    return row.stop_rate, row.stop_rate_high - row.stop_rate_low


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def cells(report, allocator="x"):
    (table,) = report.tables
    (row,) = (row for row in table.rows if row[0].text == allocator)
    return dict(zip(table.columns, row, strict=True))


def test_batches_that_measured_the_same_are_pooled_in_either_order(record):
    first, second = record.protection({"x": 20}, seed=1), record.protection({"x": 60}, seed=2)
    for folders in ((first, second), (second, first)):
        share, width = stopped(*folders)
        assert share == pytest.approx(0.4)
        assert width == pytest.approx(stopped(record.protection({"x": 40}))[1] / math.sqrt(2), 0.02)
        assert texts(figures.protection(folders, allocators="x")) == ["40", "40"]


def test_trials_that_share_their_seeds_do_not_narrow_the_interval(record):
    folder = record.protection({"x": 40})
    assert stopped(folder, shutil.copytree(folder, f"{folder} copy")) == stopped(folder)
    again = record.protection({"x": 30}), record.protection({"x": 50})
    assert stopped(*again) == pytest.approx(stopped(folder))


def test_batches_that_were_run_in_other_ways_are_not_pooled(record):
    plain, drained = record.protection({"x": 20}), record.protection({"x": 60}, drain=50, seed=1)
    assert stopped(plain, drained) == stopped(drained, plain) == stopped(drained)
    assert (
        f"Some trials of glibc, x in {plain} are not counted"
        in ranking(plain, drained).warnings[-1]
    )
    with pytest.warns(UserWarning, match="not counted"):
        assert texts(figures.protection([plain, drained], allocators="x")) == ["60", "60"]


def test_two_builds_of_one_label_get_a_column_each(record):
    folders = [record.protection({"x": n}, builds={"x": f"b{n}"}, seed=n) for n in (20, 60)]
    figure = figures.protection(folders, allocators="x")
    names = [label.get_text() for label in figure.axes[0].get_xticklabels()]
    assert dict(zip(names, texts(figure), strict=False)) == {
        "x [build=b20]": "20",
        "x [build=b60]": "60",
    }


def test_a_false_alarm_in_one_folder_is_not_pooled_away(record):
    def alarm(sample):
        if sample["allocator"] == "x":
            sample["metrics"] |= {"detected": 0, "missed": 0, "invalid": 100}
            sample |= {"status": "false-alarm", "detail": "its twin failed"}

    folders = record.protection({"x": 90}), record.protection({"x": 90}, edit=alarm, seed=1)
    assert "no valid trial" in cells(ranking(*folders))["verdict"].detail


def test_cve_totals_are_pooled_in_either_order(record):
    folders = [record.replay({"real 1": n, "real 2": 100}, seed=n) for n in (20, 60)]
    for order in (folders, folders[::-1]):
        assert cells(ranking(*order), "glibc")["real cases stopped"].text == "70%"
        assert texts(figures.cves(order)) == ["40", "100"]


def test_the_mean_of_an_unfinished_run_is_the_mean_of_its_rows(record):
    def slower_at_first(sample):
        if sample["job"] == "s/a/t1/time-1/x":
            sample["metrics"]["time"] *= 3

    folder = record.cost({"x": ({"a": 1, "b": 1.5}, 2)}, blocks=4, noise=0.02, edit=slower_at_first)
    path = folder / "samples.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    late = ("s/b/t1/time-3", "s/b/t1/time-4")
    path.write_text("".join(line for line in lines if not any(job in line for job in late)))

    frame = make_report(*recording.analyses(folder)).frame
    rows = frame.query("allocator == 'x' and metric == 'time'").set_index("benchmark")
    assert list(rows.n) == [4, 2, 2]
    mean = math.sqrt(rows.ratio["a"] * rows.ratio["b"])
    assert rows.ratio["geomean"] == pytest.approx(mean)
    assert figures.table(folder).set_index("benchmark").ratio["geomean"] == pytest.approx(mean)
    assert ranking(folder).frame.set_index("allocator").time["x"] == pytest.approx(mean)


def test_equal_folders_of_cost_rank_the_same_in_either_order(record):
    old, new = (
        record.cost({"x": (time, 2)}, edit=lambda s, t=time: s.update(started=t)) for time in (2, 3)
    )
    for folders in ((old, new), (new, old)):
        assert ranking(*folders).frame.set_index("allocator").time["x"] == pytest.approx(3)


@pytest.mark.parametrize("other", ["1111", "2222"], ids=["one binary", "two binaries"])
def test_only_the_same_binary_is_the_same_benchmark(record, other):
    folders = [
        record.cost({label: (2, 2)}, ["app"], command="./app", programs={f"/{label}/app": digest})
        for label, digest in (("x", "1111"), ("y", other))
    ]
    frame = overview.tradeoff(results.read_runs(folders)).frame.dropna(subset="time")
    together = sorted(sorted(names) for _, names in frame.groupby("comparison").allocator)
    groups = figures.table(folders).dropna(subset="ratio").benchmark.nunique()
    if other == "1111":
        assert (together, groups) == ([["glibc", "x", "y"]], 1)
    else:
        assert (together, groups) == ([["glibc", "x"], ["glibc", "y"]], 2)
        assert "ranked apart" in " ".join(ranking(*folders).warnings)


def test_the_page_counts_every_case_that_check_failed(record):
    verdicts = {"must 1": "fail", "must 2": "pass"}
    folder = record.check(verdicts | {f"glibc-compatible {n}": "fail" for n in range(3)})
    tables = make_report(*recording.analyses(folder), details=True).tables
    (failures,) = (table for table in tables if table.title == "Each failure")
    contract = cells(ranking(folder))["malloc contract"]
    assert (contract.text, contract.detail, len(failures.rows)) == ("broken", "4 failed", 4)


def test_the_fastest_card_follows_the_table(record):
    def crash(sample):
        if sample["job"] == "s/b/t1/time-2/broken":
            sample.update(status="signal", metrics={})

    costs = {"slight": (1.1, 3), "sure": (2, 2), "broken": (1.05, 4)}
    protection = record.protection({"slight": 13, "sure": 90, "broken": 90})
    _, fastest, smallest = ranking(record.cost(costs, edit=crash), protection).findings
    assert fastest.text == "Fastest that stops more than glibc: slight"
    assert "within the noise. The fastest that clearly does is sure." in fastest.detail
    assert "Ahead of it, but not ranked: broken." in fastest.detail
    assert smallest.text == "Smallest that stops more than glibc: sure"
    assert "noise" not in smallest.detail


def test_guard_methods_are_never_pooled_or_compared_in_silence(record):
    def measured(label, share, method):
        def note(sample):
            if sample["allocator"] == label:
                sample["guard_method"] = method

        return record.protection({label: share}, edit=note, seed=share)

    marked, protected = measured("x", 40, "markers"), measured("x", 20, "mprotect")
    assert stopped(marked, protected) in (stopped(marked), stopped(protected))
    assert "kernel or guard method" in ranking(marked, protected).warnings[-1]
    assert "Guard method in use: markers for x." in ranking(marked).notes
    mixed = ranking(marked, measured("y", 20, "mprotect")).warnings
    assert any("markers for x; mprotect for y" in warning for warning in mixed)
    for old, before in ((marked, "markers"), (record.protection({"x": 40}), "not recorded")):
        change = protection.report(*results.read_runs([old, protected]), (), (), 0.05, False)
        assert f"The guard method of x was {before} and is mprotect." in change.warnings[0]
