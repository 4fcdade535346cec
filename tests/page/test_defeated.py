"""The figure `defeated` in rankings, figures and `compare`, and folders that lack it."""

import csv
import io

import pytest

import recording
from allocbench import UserError, figures, overview, results
from allocbench.reports.compare import protection
from allocbench.reports.folders import make_report
from allocbench.reports.tradeoff import report as tradeoffs


@pytest.fixture(scope="module")
def folders(record):
    """`isolates` notices nothing and outlasts every attacker, and `notices` does the opposite."""
    return (
        record.cost({"isolates": (2, 2), "notices": (2, 2)}),
        record.protection({"isolates": 5, "notices": 90}),
        record.attackers({"isolates": 90, "notices": 30}),
    )


def ranking(*folders):
    return tradeoffs.reports(recording.analyses(*folders))[0]


def compared(old, new, *metrics):
    return protection.report(*results.read_runs([old, new]), (), metrics, 0.05, False)


def test_the_ranking_follows_defeated_unless_stopped_is_asked_for(folders, allocbench):
    def best(*flags):
        done = allocbench("report", *folders, "--data=tradeoff", "--format=csv", *flags)
        rows = {row["allocator"]: row for row in csv.DictReader(io.StringIO(done.stdout))}
        own = rows["isolates"]
        assert (own["defeated"], own["stop_rate"]) == ("0.9", "0.05")
        assert float(own["defeated_low"]) < 0.9 < float(own["defeated_high"])
        return own["ranked_by"], {name for name, row in rows.items() if row["best"] == "True"}

    assert best() == ("defeated", {"glibc", "isolates"})
    assert best("--rank-by=stopped") == ("stopped", {"glibc", "notices"})


def test_the_cards_and_charts_show_the_same_figure(folders):
    card = ranking(*folders).findings[0]
    assert (card.text, card.detail[:11]) == ("Defeats the most: isolates", "Defeats 90%")
    axes = figures.tradeoff(folders).axes[0]
    assert axes.get_ylabel() == "Persistent attackers defeated"
    assert {text.get_text(): text.xy[1] for text in axes.texts}["isolates†"] == 0.9
    assert [t.get_text() for t in figures.defeated(folders[2]).axes[0].texts] == ["10", "90", "30"]
    with pytest.raises(UserError, match="did you mean 'stopped'"):
        overview.tradeoff(results.read_runs(folders), rank_by="stoped")


def test_results_without_attackers_say_so_and_are_ranked_by_what_they_have(folders):
    report = ranking(*folders[:2])
    assert "lack the figure defeated" in report.warnings[0]
    assert report.frame.defeated.isna().all()
    assert set(report.frame.ranked_by) == {"stopped"}
    notes = make_report(*recording.analyses(folders[1])).notes
    assert any("lacks the figure defeated" in note for note in notes)


def test_allocators_are_ranked_only_on_the_same_attackers_and_budget(record, folders):
    for others in ([], [record.attackers({"notices": 100}, budget=10)]):
        frame = ranking(*folders[:2], record.attackers({"isolates": 90}), *others).frame
        rows = frame.set_index("allocator")
        assert sorted(rows.verdict[["isolates", "notices"]]) == ["best trade-off", "not ranked"]
        assert "protection not measured on these attackers" in set(rows.reason)


def test_compare_gates_defeated(record, folders):
    old, new = record.attackers({"x": 90}), record.attackers({"x": 40})
    report = compared(old, new)
    assert report.failed
    assert set(report.frame.metric) == {"defeated"}
    assert list(report.frame.change) == pytest.approx([-0.5, -0.5])
    assert not compared(new, old).failed
    with pytest.raises(UserError, match="lacks 'defeated'"):
        compared(folders[1], folders[2], "defeated")
