"""The columns and numbers that the release gave for stored folders of every kind."""

import csv
import io
import json
import re
import shutil

import pytest

KINDS = ("run", "profile", "check", "protect", "cve", "verify")
VARIANTS = (
    *("apps-s2malloc", "apps-syscalls", "quick", "probes"),
    *("web", "nginx-connections", "nginx-watermarks"),
)


@pytest.fixture
def data(printed, pinned):
    """data(name, arguments) pins a command's rows, as CSV and as JSON."""

    def check(name, arguments, unpinned=("run",), status=0):
        as_csv = printed(*arguments, "--format", "csv", status=status)
        pinned.rows(name, csv.DictReader(io.StringIO(as_csv)), unpinned)
        as_json = printed(*arguments, "--format", "json", status=status)
        pinned.rows(name, json.loads(as_json), unpinned)

    return check


@pytest.mark.parametrize("folder", KINDS + VARIANTS)
def test_rows(data, stored, folder):
    data(f"rows/{folder}", ["report", stored(folder)])


@pytest.mark.parametrize(("folder", "name"), [("probes", "layout"), ("protect", "curves")])
def test_other_data(data, stored, folder, name):
    data(f"rows/{name}", ["report", stored(folder), "--data", name])


def test_tradeoff(data, stored):
    """Verdicts depend on what the allocators are ranked by, so only their columns are pinned."""
    arguments = ["report", stored("apps"), stored("probes"), "--data", "tradeoff"]
    data("rows/tradeoff", arguments, unpinned=("comparison", "best", "verdict", "reason"))


def test_compare(data, stored, tmp_path):
    slower = shutil.copytree(stored("run"), tmp_path / "slower")
    samples = [json.loads(line) for line in (slower / "samples.jsonl").read_text().splitlines()]
    for sample in samples:
        if (sample["allocator"], sample["pass"]) == ("guarder", "time"):
            sample["metrics"]["time"] *= 10
    (slower / "samples.jsonl").write_text("".join(json.dumps(each) + "\n" for each in samples))
    folders = ("old_run", "new_run")
    data("rows/compare-same", ["compare", stored("run"), stored("run")], folders)
    data("rows/compare-slower", ["compare", stored("run"), slower], folders, status=1)


def numbers(line):
    """Those of a Markdown row, less the cell that names it."""
    return re.findall(r"(?<![\w.])\d[\d,]*(?:\.\d+)?", line.split("|", 2)[2])


@pytest.mark.parametrize("folder", ["run", "profile", "protect", "cve", "probes", "web"])
def test_the_numbers_in_tables(printed, pinned, stored, folder):
    """Totals and shares by class are in no CSV. The words around them are free to change."""
    page = printed("report", stored(folder), "--format", "md")
    rows, lines = [], page.splitlines()
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if line.startswith("|") and not re.match(r"\| ?:?-", following) and numbers(line):
            rows.append(line)
    then = pinned.text(f"tables/{folder}.txt", lambda: "\n".join(rows) + "\n").splitlines()
    now = [numbers(row) for row in rows]
    for row in then:
        pinned.covered([numbers(row)], now)


@pytest.mark.parametrize(
    ("file", "mark"),
    [
        ("r.md", "| "),
        ("r.csv", "suite,"),
        ("r.json", '"suite"'),
        ("r.tex", "\\toprule"),
        ("r.html", "<table"),
    ],
)
def test_the_format_follows_the_extension(printed, stored, tmp_path, file, mark):
    printed("report", stored("run"), "-o", file)
    assert mark in (tmp_path / file).read_text()


def test_the_files_of_plot(printed, pinned, stored, tmp_path):
    printed("plot", *map(stored, ("run", "cve", "profile")), "--format", "svg")
    printed("plot", stored("run"), "--figure", "overhead", "-o", "all")
    files = (path.relative_to(tmp_path) for path in tmp_path.glob("*/*"))
    pinned.data("plot-files", sorted(map(str, files)))
