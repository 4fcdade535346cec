"""`report` with the flags that choose tables, allocators and a baseline, and with --require."""

import contextlib
import csv
import io
import re

import pytest

from allocbench import UserError
from allocbench.base import host
from allocbench.cli import cli

COSTS = {"a": (1.05, 1.1), "b": (1.5, 1.0), "c": (1.08, 2.0)}


def report(*words, status=0):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert cli.main(["report", *map(str, words)], standalone_mode=False) == status
    return out.getvalue()


def rows(*words, **options):
    return list(csv.DictReader(io.StringIO(report(*words, "--format", "csv", **options))))


def chosen(*words, **options):
    return {row["allocator"] for row in rows(*words, **options) if row["chosen"] == "True"}


def test_a_table_has_the_chosen_allocators_against_the_chosen_baseline(record):
    words = ("-a", "c", "-a", "a", "--baseline", "b", "--name", "c=Sea & co", "-b", "b")
    text = report(record.cost(COSTS), "--table", "time", "--format", "md", *words)
    assert "ratio to b " in text
    assert "| benchmark | b | Sea &amp; co | a |\n" in text
    assert "| b | 15.0 s | 0.72× (0.72–0.72) | 0.70× (0.70–0.70) |\n" in text
    assert "Peak memory" not in text
    assert "| a |" not in text.partition("| ---")[2]


def test_rows_say_which_baseline_they_are_against(record):
    found = rows(record.cost(COSTS), "--baseline", "b")
    assert {row["baseline"] for row in found} == {"b"}
    (glibc,) = (
        r for r in found if (r["allocator"], r["metric"], r["benchmark"]) == ("glibc", "time", "a")
    )
    assert float(glibc["ratio"]) == pytest.approx(1 / 1.5)


def test_every_float_has_a_label_and_a_caption_of_its_own(record):
    folders = (record.cost(COSTS), record.cost(COSTS), record.protection({"a": 50}))
    text = report(*folders, "--format", "latex")
    labels, captions = (
        re.findall(rf"^\\{what}\{{(.*)\}}$", text, re.M) for what in ("label", "caption")
    )
    assert len(set(labels)) == len(set(captions)) == text.count("\\begin{table") > 5
    first, second = (folder.name.replace(" ", "-") for folder in folders[:2])
    assert {f"tab:{first}-time", f"tab:{second}-time", "tab:protection-by-bug-class"} <= set(labels)


def test_macros_hold_the_figures_of_the_tables(record):
    text = report(record.cost(COSTS), record.protection({"a": 50}), "--format", "macros")
    assert r"\allocdefine{value}{time/geomean/b}{1.50$\times$}" in text
    assert r"\allocdefine{value}{protection-by-bug-class/reuse/a-1}{50\%}" in text


def test_no_macro_stands_for_two_figures(record):
    text = report(record.cost({"x y": (2, 1), "x-y": (3, 1)}), "--format", "macros")
    assert "{value}{time/a/x-y}" not in text
    assert "% time/a/x-y names several cells" in text


@pytest.mark.parametrize(
    ("limits", "best"),
    [
        (["time<=2"], "b"),
        (["time<=1.10"], "c"),
        (["time <= 1.1x", "memory<1.5"], "a"),
        (["time<=1.10", "defeated>=55%"], "c"),
    ],
)
def test_the_best_protected_within_the_limits_is_chosen(record, limits, best):
    folders = (record.cost(COSTS), record.attackers({"a": 40, "b": 90, "c": 70}))
    assert chosen(*folders, *(f"--require={limit}" for limit in limits)) == {best}


def test_an_estimate_within_a_limit_is_not_enough(record):
    folders = (record.cost(COSTS, noise=0.05), record.attackers({"a": 40, "b": 90, "c": 70}))
    found = rows(*folders, "--require", "time<=1.10", status=1)
    verdicts = {row["allocator"]: row["verdict"] for row in found}
    unsure = "not shown to be within"
    assert verdicts == {"glibc": "within", "a": unsure, "b": "outside", "c": unsure}


def test_the_worst_suite_counts_and_a_failure_excludes(record):
    def crash(sample):
        if sample["allocator"] == "c":
            sample.update(status="signal", metrics={})

    folders = [record.cost(COSTS), record.attackers({"a": 40, "b": 90, "c": 70})]
    folders.append(record.cost(COSTS | {"b": (1, 1)}, suite="t", edit=crash))
    assert chosen(*folders, "--require", "time<=1.10") == {"a"}


def test_nothing_is_chosen_that_protects_less_than_glibc(record):
    folders = (record.cost(COSTS), record.attackers({"a": 5, "b": 90, "c": 10}))
    assert "better than glibc" in report(*folders, "--require", "time<=1.10", status=1)


def test_cost_alone_can_gate_one_allocator(record):
    folder = record.cost(COSTS)
    assert "Within the limits: a." in report(folder, "-a", "a", "--require", "time<=1.10")
    assert "No allocator but" in report(folder, "-a", "b", "--require", "time<=1.10", status=1)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--require", "time"], "remember the quotes"),
        (["--require", "time>=1"], "highest ratio"),
        (["--require", "time<=10%"], "highest ratio"),
        (["--require", "defeated>=60"], "least share"),
        (["--require", "defeated>=60%"], "allocbench protect"),
        (["--require", "memroy<=2"], "did you mean 'memory'"),
        (["--require", "time<=2", "--baseline", "a"], "leave out --baseline"),
        (["--table", "tiem"], "did you mean 'time'"),
        (["--table", "time", "--format", "csv"], "leave out --table"),
        (["--name", "a=b"], "two allocators"),
        (["--name", "glibc=x"], "keeps its name"),
    ],
)
def test_a_mistake_is_refused(record, words, said):
    with pytest.raises(UserError, match=said):
        report(record.cost(COSTS), *words)


def test_the_command_to_debug_a_failure_uses_the_label_and_not_the_name(allocbench, record):
    def crash(sample):
        if sample["allocator"] == "mine":
            sample.update(status="signal", metrics={})

    folder = record.cost({"mine": (2, 2)}, edit=crash, arch=host.arch())
    said = allocbench("report", folder, "--name", "mine=My malloc").stdout
    (advice,) = (line for line in said.splitlines() if "allocbench debug" in line)
    assert advice.endswith(" -a mine")
