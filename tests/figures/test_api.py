"""What the figures show, read back from matplotlib's own objects."""

import itertools

import matplotlib as mpl
import pytest
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_hex
from matplotlib.text import Text

import recording
from allocbench import UserError, figures
from allocbench.render import lines
from allocbench.render.figures import make
from allocbench.render.styles import NAMED
from allocbench.reports.folders import make_report
from allocbench.stats.interval import Interval

COSTS = {"guarder": lambda benchmark, _: {"a": 2, "b": 8, "c": 0.5}[benchmark], "scudo": 4}


def bars(axes, label):
    """Where each of an allocator's bars ends."""
    look = figures.style(label)
    return [
        path.vertices[1][1]
        for each in axes.collections
        if isinstance(each, PolyCollection) and each.get_alpha() is None
        if (to_hex(each.get_facecolor()[0]).upper(), each.get_hatch() or "")
        == (look.colour, look.hatch)
        for path in each.get_paths()
    ]


def curve(axes, label):
    return next(line for line in axes.lines if line.get_color() == figures.style(label).colour)


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def test_bars_and_intervals_are_those_of_the_report(costs):
    folder = costs(COSTS, noise=0.05)
    frame = make_report(*recording.analyses(folder)).frame
    rows = frame.query("metric == 'cpu' and allocator == 'guarder'")
    (axes,) = figures.overhead(folder, "cpu", allocators="guarder").axes
    assert bars(axes, "guarder") == pytest.approx(list(rows.ratio))
    (lines,) = (each for each in axes.collections if isinstance(each, LineCollection))
    assert [ends[0][1] for ends in lines.get_segments()] == pytest.approx(list(rows.ci_low))
    assert [ends[1][1] for ends in lines.get_segments()] == pytest.approx(list(rows.ci_high))


def test_a_selection_sets_the_order_and_the_mean_and_leaves_the_colours(costs):
    figure = figures.overhead(
        costs(COSTS), benchmarks=["b", "[a]"], allocators=["scudo", "guarder"]
    )
    (axes,) = figure.axes
    assert [text.get_text() for text in axes.get_xticklabels()] == ["b", "a", "geomean"]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["scudo", "guarder"]
    assert bars(axes, "guarder") == pytest.approx([8, 2, 4])


def test_another_baseline_and_absolute_values(costs):
    folder = costs(COSTS)
    (axes,) = figures.overhead(folder, baseline="scudo").axes
    assert bars(axes, "guarder") == pytest.approx([0.5, 2, 0.125, 0.5])
    assert bars(axes, "glibc") == pytest.approx([0.25] * 4)
    (axes,) = figures.overhead(folder, "latency_p99", absolute=True).axes
    assert bars(axes, "guarder") == pytest.approx([12, 48, 3])
    assert axes.get_ylabel() == "latency_p99 (ms)"


def test_a_failed_run_is_marked_in_every_figure(costs):
    folder = costs(COSTS, threads=(1, 2), failing=[("b", "scudo")])
    overhead = figures.overhead(folder, benchmarks=["a 2t", "b 2t"])
    assert {"timeout", "failed"} <= set(texts(overhead))
    assert any("(1" in text and "2)" in text for text in texts(overhead))
    assert bars(overhead.axes[0], "scudo") == pytest.approx([4, 4])
    timed = (figures.memory_over_time, figures.counters_over_time)
    for draw in (*timed, figures.latency, figures.scaling):
        assert texts(draw(folder, benchmarks="b")).count("× timeout: scudo") == 1, draw


def test_a_benchmark_that_failed_under_all_keeps_its_panel(costs):
    folder = costs({"scudo": 2}, failing=[("b", "scudo"), ("b", "glibc")])
    assert "× timeout: glibc, scudo" in texts(figures.memory_over_time(folder))


def test_a_failed_baseline_is_not_blamed_on_the_others(costs):
    shown = texts(figures.overhead(costs(COSTS, failing=[("b", "glibc")])))
    assert shown.count("glibc: timeout") == 1
    assert "timeout" not in shown


def test_curves_hold_the_stored_values(costs):
    folder = costs({"scudo": lambda _, threads: 3 * threads}, "a", threads=(1, 2, 4))

    def drawn(figure):
        return list(curve(figure.axes[0], "scudo").get_ydata())

    assert drawn(figures.scaling(folder)) == pytest.approx([6, 12, 24])
    assert drawn(figures.scaling(folder, relative=True)) == pytest.approx([3, 6, 12])
    assert drawn(figures.latency(folder)) == pytest.approx([6, 18, 54])
    assert max(drawn(figures.memory_over_time(folder))) == pytest.approx(6)
    counted = drawn(figures.counters_over_time(folder, "pag*"))
    assert (counted[29], str(counted[30]), counted[-1]) == (87, "nan", 174)  # a line a process


def test_a_constant_counter_is_drawn_only_by_name(costs):
    folder = costs(COSTS, "a")
    for names, shown in ((None, "pages"), ("counter.flat", "flat")):
        assert [a.get_ylabel() for a in figures.counters_over_time(folder, names).axes] == [shown]


def test_a_sweep_is_in_numeric_order_with_room_for_a_published_value(costs):
    folder = costs({"s2malloc:nearby=16": 4, "s2malloc:nearby=0": 2, "s2malloc:nearby=2": 3}, "a")
    paper = figures.Published("table 9", "s2malloc", {8: 1.5})
    (axes,) = figures.sweep(folder, "nearby", published=[paper]).axes
    assert [text.get_text() for text in axes.get_xticklabels()] == ["0", "2", "8", "16"]
    points = curve(axes, "s2malloc").get_xydata()
    assert points.ravel().tolist() == pytest.approx([0, 2, 1, 3, 3, 4])
    assert [[2, 1.5]] in [line.get_xydata().tolist() for line in axes.lines]


def test_published_numbers_stand_apart_and_name_their_source(costs):
    folder = costs(COSTS)
    paper = figures.Published("Guarder, table 1", "guarder", {"geomean": 1.03, "SPEC": 1.2})
    figure = figures.overhead(folder, published=[paper])
    assert {"published: Guarder, table 1", "SPEC"} <= set(texts(figure))
    hollow = [line for line in figure.axes[0].lines if line.get_markerfacecolor() == "white"]
    assert [(round(m.get_xdata()[0]), m.get_ydata()[0]) for m in hollow] == [(3, 1.03), (4, 1.2)]
    table = figures.table(folder, published=[paper]).query("allocator == 'guarder'")
    means = table.query("benchmark == 'geomean'").set_index("source").ratio
    assert dict(means) == pytest.approx({"measured": 2, "Guarder, table 1": 1.03})
    assert table.iloc[0][["value", "unit"]].tolist() == [pytest.approx(4), "s"]


def test_folders_share_groups_only_if_they_measured_other_allocators(costs):
    old, other = costs({"scudo": 2}, name="old"), costs({"guarder": 3}, name="other")
    assert set(figures.table([old, other]).benchmark) == {"a", "b", "c", "geomean"}
    table = figures.table([old, costs({"scudo": 5}, name="new")]).set_index("benchmark")
    assert list(table.ratio[["old: a", "new: a"]]) == pytest.approx([2, 5])


def test_means_of_different_benchmarks_are_named_after_their_folders(costs):
    folders = [costs({"scudo": 2}, "ab", name="one"), costs({"guarder": 3}, "cd", name="two")]
    table = figures.table(folders).set_index(["benchmark", "allocator"])
    assert table.ratio["two: geomean", "guarder"] == pytest.approx(3)
    assert table.status["two: geomean", "scudo"] == "not run"


@pytest.mark.parametrize("kept", [0, 5])
def test_an_unfinished_run_is_drawn_as_far_as_it_got(costs, kept):
    folder = costs(COSTS)
    lines = (folder / "samples.jsonl").read_text().splitlines(keepends=True)
    (folder / "samples.jsonl").write_text("".join(lines[:kept]))
    assert {"pending", "no figure"} <= set(texts(figures.overhead(folder)))
    assert "– pending: glibc, guarder, scudo" in " ".join(texts(figures.latency(folder))).replace(
        "\n", " "
    )


def test_protection_and_the_game_mark_invalid_batches(protection):
    folder = protection({"glibc": 0, "guarder": 7, "scudo": None})
    (axes,) = figures.protection(folder, benchmarks="double-free").axes
    assert [text.get_text() for text in axes.texts] == ["0", "70"]
    assert [line.get_marker() for line in axes.lines] == ["x"]
    game = figures.game(folder, sizes=[64])
    assert curve(game.axes[0], "guarder").get_ydata()[-1] == pytest.approx(0.7)
    assert "× invalid: scudo" in texts(game)


def test_two_batches_alike_are_pooled(protection):
    folders = [protection({"glibc": 1}), protection({"glibc": 5}, trials=20, name="more")]
    assert {text.get_text() for text in figures.protection(folders).axes[0].texts} == {"20"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"allocators": "gaurder"}, "did you mean 'guarder'"),
        ({"baseline": "skudo"}, "did you mean 'scudo'"),
        ({"benchmarks": "z*"}, "unknown benchmark"),
        ({"metric": "memroy"}, "did you mean 'memory'"),
        ({"width": "nan"}, "a width is column, page"),
        ({"allocators": "glibc"}, "nothing to draw"),
    ],
)
def test_bad_arguments_are_named(costs, arguments, message):
    with pytest.raises(UserError, match=message):
        figures.overhead(costs(COSTS), **arguments)


def test_results_without_the_data_say_so(costs):
    folder = costs(COSTS)
    for draw in (figures.scaling, figures.cves, figures.protection, figures.tradeoff):
        with pytest.raises(figures.NoData):
            draw(folder)
    with pytest.raises(figures.NoData, match="emulated"):
        figures.overhead(costs(COSTS, name="emulated", emulated=True))


def test_a_figure_shows_in_a_notebook_whatever_its_settings(costs):
    folder = costs(COSTS)
    plain = figures.overhead(folder)._repr_png_()
    with mpl.rc_context({"font.size": 30, "text.usetex": True}):
        assert figures.overhead(folder)._repr_png_() == plain
        assert mpl.rcParams["font.size"] == 30
    assert plain.startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("allocators", "benchmarks", "inches"),
    [(2, 3, 3.33), (12, 3, 3.33), (2, 40, 7), pytest.param(12, 40, 7, marks=pytest.mark.full)],
)
def test_all_of_a_figure_is_on_its_page(costs, allocators, benchmarks, inches):
    names = [f"4{n:02}.benchmark" for n in range(benchmarks)]
    figure = figures.overhead(costs(dict.fromkeys(list(NAMED)[1:allocators], 2), names)).settled()
    drawn = figure.get_tightbbox()
    assert figure.get_figwidth() == inches
    assert 0 <= drawn.x0 < drawn.x1 <= inches
    assert 0 <= drawn.y0 < drawn.y1 <= figure.get_figheight() < 9
    assert sum(len(bars(axes, "freeguard")) for axes in figure.axes) == benchmarks + 1


def test_the_labels_of_low_panels_do_not_run_into_each_other():
    panels = [lines.Panel("", "Attacker succeeded (%)", {"a": [(1, Interval(0.5))]})] * 24
    canvas = make(lines.figure("f", panels, lines.Axis("x", y="share"), None, "", "")).settled()
    canvas.draw_without_rendering()
    boxes = [axes.yaxis.label.get_window_extent() for axes in canvas.axes if axes.get_ylabel()]
    assert len(boxes) == 6
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
