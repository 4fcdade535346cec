"""Cost against protection: who is compared with whom, and who is marked."""

import itertools
import random
from dataclasses import replace

import pytest

import recording
from allocbench import UserError, overview, results
from allocbench.figures import overhead
from allocbench.figures import table as overhead_table
from allocbench.render import figures, formats
from allocbench.reports.folders import make_report, page_reports
from allocbench.reports.tradeoff import report as tradeoffs
from allocbench.stats import rates
from allocbench.stats.rates import weighted_mean


def ranked(*folders):
    """The rows of the first comparison."""
    return tradeoffs.reports(recording.analyses(*folders))[0].frame.set_index("allocator")


def warnings(*folders):
    return " ".join(tradeoffs.reports(recording.analyses(*folders))[0].warnings)


def test_only_unmatched_allocators_are_marked(record):
    cost = record.cost({"quick": (1.1, 3), "lean": (3, 1.1), "safe": (4, 4), "poor": (3.5, 3.5)})
    protection = record.protection({"quick": 60, "lean": 60, "safe": 100, "poor": 30})
    found = ranked(cost, protection)
    assert set(found.index[found.best]) == {"glibc", "quick", "lean", "safe"}
    assert list(found.loc["poor", ["verdict", "reason"]]) == ["beaten", "by quick and lean"]
    (report,) = tradeoffs.reports(recording.analyses(cost, protection))
    assert [cell.text.split(": ")[1] for cell in report.findings] == ["safe", "quick", "lean"]


def test_benchmarks_are_averaged_geometrically_and_bug_classes_equally(record):
    cost = record.cost({"x": ({"a": 2, "b": 8}, {"a": 1, "b": 9})})
    protection = record.protection({"x": {"overflow/1": 100, "overflow/2": 0, "reuse/1": 100}})
    found = ranked(cost, protection).loc["x"]
    assert [found.time, found.memory, found.stop_rate] == pytest.approx([4, 3, 0.75])


def test_the_interval_is_that_of_the_runs_own_mean(record):
    folder = record.cost({"x": (2, 2)}, noise=0.1)
    own = make_report(*recording.analyses(folder)).frame.set_index(
        ["benchmark", "allocator", "metric"]
    )
    own = own.loc["geomean", "x", "time"]
    found = ranked(folder).loc["x"]
    assert own.ci_low < 1.9
    assert [found.time_low, found.time_high] == pytest.approx([own.ci_low, own.ci_high])


def test_a_lead_inside_the_noise_is_not_called_a_win(record):
    cost = record.cost({"x": (2, 2), "y": (2.1, 3), "z": (1.9, 4)}, noise=0.1)
    found = ranked(cost, record.protection({"x": 90, "y": 50, "z": 50}))
    assert found.verdict["x"] == "best trade-off"
    assert found.verdict["y"] == "probably beaten"
    assert found.reason["y"] == "by x, but not clearly in time"
    assert (found.verdict["z"], found.best["z"]) == ("perhaps best", False)


def test_one_block_beats_nobody_clearly(record):
    cost = record.cost({"x": (2, 2), "y": (9, 9)}, blocks=1)
    found = ranked(cost, record.protection({"x": 90, "y": 20}))
    assert found.verdict["y"] == "probably beaten"
    assert found.loc["x", ["time_low", "time_high"]].isna().all()


def test_a_missing_half_is_said(record):
    cost, protection = record.cost({"x": (2, 2)}), record.protection({"y": 90})
    found = ranked(cost, protection)
    assert not found.best.any()
    assert found.reason["x"] == "protection not measured"
    assert found.reason["y"] == "cost not measured"
    assert "allocbench protect" in warnings(cost)
    assert "allocbench run" in warnings(protection)
    assert overview.tradeoff(results.read_runs([cost])).figure is None


def test_an_allocator_that_failed_is_not_ranked_and_beats_nobody(record):
    def crash(sample):
        if sample["job"] == "s/b/t1/time-2/x":
            sample.update(status="signal", metrics={})

    costs = {"x": (1.1, 1.1), "y": ({"a": 2, "b": 50}, 2)}
    folders = record.cost(costs, edit=crash), record.protection({"x": 100, "y": 50})
    found = ranked(*folders)
    assert (found.verdict["x"], found.reason["x"]) == ("not ranked", "failed on b (signal)")
    assert (found.best["y"], found.time["y"]) == (True, pytest.approx(2))
    assert "ratio for them: b." in warnings(*folders)
    assert not ranked(*folders, record.cost(costs, blocks=5)).best["x"]


def test_a_failure_in_another_suite_is_not_hidden(record):
    def crash(sample):
        if sample["allocator"] == "x":
            sample.update(status="signal", metrics={})

    folders = record.cost({"x": (2, 2)}), record.cost({"x": (2, 2)}, suite="t", edit=crash)
    assert "x failed outside these benchmarks, in t." in warnings(*folders)


def test_every_prefix_of_a_run_is_weighed_and_called_incomplete(record):
    cost, protection = record.cost({"x": (2, 2)}, blocks=2), record.protection({"x": 90})
    for folder in (cost, protection):
        lines = (folder / "samples.jsonl").read_text().splitlines(keepends=True)
        for count in range(len(lines) + 1):
            (folder / "samples.jsonl").write_text("".join(lines[:count]))
            assert ("is incomplete" in warnings(cost, protection)) == (count < len(lines))
            assert ranked(cost, protection).time.dropna().round(9).isin([1, 2]).all()


def test_invalid_trials_are_no_protection(record):
    def void(sample):
        if sample["job"] == "reuse/1/x":
            sample["metrics"] |= {"detected": 0, "invalid": 100}

    found = ranked(record.cost({"x": (2, 2)}), record.protection({"x": 100}, edit=void))
    assert (found.stop_rate["x"], found.verdict["x"]) == (0.5, "not ranked")


def test_one_label_with_two_settings_is_two_allocators(record):
    cost = record.cost({"x": (2, 2)}, options={"x": {"guard": "0", "bits": "9"}})
    protection = record.protection({"x": 90}, options={"x": {"guard": "1", "bits": "9"}})
    found = ranked(cost, protection)
    assert found.reason["x [guard=0]"] == "protection not measured"
    assert found.reason["x [guard=1]"] == "cost not measured"
    assert "kept apart" in warnings(cost, protection)


def test_builds_are_rivals_only_if_measured_alike(record):
    old, new = (record.cost({"x": (t, 2)}, builds={"x": b}) for t, b in ((2, "old"), (3, "new")))
    protection = record.protection({"x": 90}, builds={"x": "new"})
    found = ranked(old, new, protection)
    assert found.time["x [build=new]"] == pytest.approx(3)
    assert found.reason["x [build=old]"] == "protection not measured"
    assert "x is not the same build" in warnings(old, protection)


def test_only_shared_benchmarks_and_probes_count(record):
    folders = [record.cost({"x": ({"a": 2, "b": 50}, 2)}), record.cost({"y": (3, 3)}, "a")]
    folders.append(record.protection({"x": {"p": 40, "q": 100}}, "pq"))
    folders.append(record.protection({"y": 70}, "p"))
    found = ranked(*folders)
    assert list(found.loc["x", ["time", "stop_rate"]]) == pytest.approx([2, 0.4])
    assert "ran them: q." in warnings(*folders)


def test_two_commands_of_one_name_are_not_compared(record):
    one, other = (record.cost({label: (2, 2)}, command=label) for label in "xy")
    assert ranked(one, other).time.notna().sum() == 2  # glibc and one of them


def test_suites_have_equal_weight_and_a_comparison_each(record):
    folders = [record.cost({"x": (2, 2)}, "abc"), record.cost({"x": (8, 2)}, "a", suite="t")]
    runs = results.read_runs([*folders, record.protection({"x": 90})])
    times = overview.tradeoff(runs).frame.query("allocator == 'x'").set_index("comparison").time
    assert dict(times) == pytest.approx({"all benchmarks": 4, "s": 2, "t": 8})
    assert overview.tradeoff(runs, "t").figure.title.endswith(": t")
    with pytest.raises(UserError, match="unknown comparison 'u'"):
        overview.tradeoff(runs, "u")


@pytest.mark.parametrize("other", [{"host": "two"}, {"method": "polled"}, {"arch": "aarch64"}])
def test_machines_and_methods_are_never_mixed(record, other):
    runs = results.read_runs([record.cost({"x": (2, 2)}), record.cost({"y": (3, 3)}, **other)])
    groups = overview.tradeoff(runs).frame.groupby("comparison").allocator
    assert sorted(sorted(names) for _, names in groups) == [["glibc", "x"], ["glibc", "y"]]


def test_protection_travels_between_machines_but_not_architectures(record):
    cost = record.cost({"x": (2, 2)})
    assert "measured on two" in warnings(cost, record.protection({"x": 90}, host="two"))
    near, far = record.protection({"x": 20}), record.protection({"x": 90}, host="two")
    assert ranked(cost, near, far).stop_rate["x"] == 0.2
    assert f"nearer machine is: {far}." in warnings(cost, near, far)
    assert ranked(cost, record.protection({"x": 90}, arch="aarch64")).stop_rate.isna().all()


def test_emulated_cost_decides_nothing(record):
    folders = record.cost({"x": (2, 2)}, emulated=True), record.protection({"x": 90})
    frame = overview.tradeoff(results.read_runs(folders, emulated_ratios=True)).frame
    assert len(frame) == 2
    assert frame.time.isna().all()


def test_real_cases_and_models_are_never_pooled(record):
    folder = record.replay({"real 1": 100, "real 2": 50, "model 1": 10, "model generic": 90})
    (table,) = tradeoffs.reports(recording.analyses(folder))[0].tables
    cells = {name: cell.text for name, cell in zip(table.columns, *table.rows, strict=True)}
    assert (cells["real cases stopped"], cells["models stopped"]) == ("75%", "10%")


def test_the_interval_on_protection_holds_the_truth():
    draw, shares, trials = random.Random(1), [0, 0.05, 0.3, 0.5, 0.9, 1], 25
    held = 0
    for _ in range(1000):
        counts = [sum(draw.random() < share for _ in range(trials)) for share in shares]
        span = weighted_mean([(1, rates.wilson(count, trials)) for count in counts])
        held += span.low <= sum(shares) / len(shares) <= span.high
        assert span.high - span.low < 0.15
    assert held >= 940


@pytest.mark.parametrize("width", [figures.COLUMN, figures.PAGE])
def test_names_in_the_figure_do_not_cover_each_other(record, width):
    labels = [f"allocator{number}" for number in range(6)]
    cost = record.cost({label: (2 + n / 20, 2 + n / 20) for n, label in enumerate(labels)})
    runs = results.read_runs([cost, record.protection(dict.fromkeys(labels, 50))])
    figure = overview.tradeoff(runs).figure
    canvas = figures.make(replace(figure, size=(width, figure.size[1])))
    canvas.draw_without_rendering()
    for axes in canvas.axes:
        boxes = [text.get_window_extent() for text in axes.texts]
        assert len(boxes) == 7
        assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def test_the_worst_time_is_marked_if_it_may_be_noise(record):
    cost = record.cost({"near": (1.01, 1), "far": (3, 1)}, noise=0.05)
    (table,) = tradeoffs.reports(recording.analyses(cost))[0].tables
    worst = {row[0].text: row[table.columns.index("worst time")].text for row in table.rows}
    assert (worst["near"], worst["far"]) == ("~1.01×", "3.00×")


def test_a_doubtful_benchmark_is_marked_in_the_chart_as_in_the_table(record):
    def idle(sample):
        if sample["pass"] == "warm-up":
            sample.update(allocations=3 if "/a/" in sample["job"] else 10**7, allocated_mib=1)
        elif sample["pass"] == "time":
            sample["metrics"]["cpu"] = sample["metrics"]["time"]

    folder = record.cost({"mine": (2, 2)}, edit=idle)
    figure = overhead(folder)
    assert [name.get_text() for name in figure.axes[0].get_xticklabels()][:2] == ["a†", "b"]
    assert "† This may not show" in figure.caption
    assert list(overhead_table(folder)["benchmark"]) == ["a", "b", "geomean"]
    both = overhead([record.cost({"other": (3, 3)}), folder]).axes[0].get_xticklabels()
    assert [name.get_text() for name in both] == ["a†", "b", "geomean"]
    page = formats.find("html").render(page_reports(recording.analyses(folder)), False)
    assert page.partition('id="warnings"')[2].count("a hardly calls malloc") == 1


def test_a_crowded_figure_names_the_best_and_says_so(record):
    costs = {f"m{n}": (2 + n / 20, 2 + n / 20) for n in range(50)}
    runs = results.read_runs([record.cost(costs), record.protection(dict.fromkeys(costs, 50))])
    figure = overview.tradeoff(runs).figure
    assert {text.get_text() for text in figures.make(figure).axes[0].texts} == {"glibc", "m0†"}
    assert "no room to name 49" in figure.caption
