"""One report over several machines, on recorded samples whose right answers are known."""

import pytest

import recording
from allocbench.model.allocators import Allocator
from allocbench.model.cost import BenchmarkCase
from allocbench.reports.folders import joined_reports


@pytest.fixture
def record(tmp_path):
    """Stores a run in which `slow` costs `ratio` times what glibc does, which is `seconds`."""

    def make(name, arch, seconds, ratio, suite="s", benchmarks="ab", options=None, **provenance):
        cases = [BenchmarkCase(suite, benchmark, []) for benchmark in benchmarks]
        slow = Allocator("slow", "x", "original", options=options or {})
        plan = recording.cost_plan(
            cases, [Allocator("glibc", "glibc", "system"), slow], 2, arch=arch
        )

        def fields_of(job):
            value = seconds * (ratio if job.allocator == "slow" else 1)
            return {"metrics": {} if job.spec.pass_ == "warm-up" else {str(job.spec.pass_): value}}

        run = recording.made_up(plan, fields_of, host=recording.HOST | {"name": name}, **provenance)
        return recording.save(tmp_path / f"{name}-{suite}-{ratio}", run)

    return make


def joined(*folders, emulated_ratios=False):
    (report,) = joined_reports(recording.analyses(*folders, emulated_ratios=emulated_ratios))
    return report


def figures(rows):
    return [[cell.text for cell in row[2:]] for row in rows]


def test_each_architecture_has_a_column_and_its_own_baseline(allocbench, record):
    folders = [record("x", "x86_64", 1, 2), record("arm", "aarch64", 50, 3)]
    folders.append(record("x", "x86_64", 7, 4, suite="t"))
    for table in joined(*folders).tables:
        assert table.columns == ["benchmark", "allocator", "x86_64 (x)", "aarch64 (arm)"]
        assert figures(table.rows) == [["2.00×", "3.00×"]] * 2 + [["4.00×", "–"]] * 2
        assert figures(table.footer) == [["2.00×", "3.00×"], ["4.00×", "–"]]
    assert "aarch64 (arm)" in allocbench("report", *folders, "--format", "md").stdout
    assert allocbench.rows(*folders) == [row for f in folders for row in allocbench.rows(f)]


def test_one_machine_needs_no_join(record):
    runs = recording.analyses(record("x", "x86_64", 1, 2), record("x", "x86_64", 1, 3))
    assert not joined_reports(runs)


def test_repeated_runs_are_not_pooled(record):
    folders = [record("x", "x86_64", 1, 2), record("x", "x86_64", 1, 8)]
    table = joined(*folders, record("arm", "aarch64", 1, 3)).tables[0]
    assert figures(table.footer) == [["2.00×", "8.00×", "3.00×"]]


def test_emulated_figures_appear_only_when_asked(record):
    folders = [record("x", "x86_64", 1, 2), record("x", "aarch64", 9, 3, emulated=True)]
    assert figures(joined(*folders).tables[0].footer) == [["2.00×", "emulated"]]
    asked = joined(*folders, emulated_ratios=True).tables[0]
    assert (asked.columns[-1], asked.footer[0][-1].text) == ("aarch64 (x, emulated)", "3.00×")


def test_unlike_runs_are_kept_apart_or_named(record):
    unlike = {"benchmarks": "abc", "options": {"nearby": "4"}, "memory_method": "polled"}
    report = joined(record("x", "x86_64", 1, 2), record("arm", "aarch64", 1, 3, **unlike))
    assert [(table.title, len(table.columns) - 2) for table in report.tables[1:]] == [
        ("Peak memory, traced", 1),
        ("Peak memory, polled", 1),
    ]
    assert "Only some include s/c/t1" in report.notes[0]
    assert "settings in every run: slow" in report.notes[1]
