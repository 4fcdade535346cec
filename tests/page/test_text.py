"""Other people's text, in the formats that need no browser."""

import csv
import io
import json
from dataclasses import replace

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import recording
from allocbench.render import formats
from allocbench.render.report import Cell, Report, Table
from allocbench.reports.folders import page_reports

MARKUP = [
    *("# a #", "- a", "+ a", "---", "1. a", "2) a", "> a", "```", "a|b", "**a**", "_a_", "~~a~~"),
    *("[a](b)", "![a](b)", "<b>a</b>", "&amp;", "a\\", "$a$", "<http://a.test>", "1.5 s"),
]


def render(name, report):
    return formats.find(name).render([report], False)


@pytest.mark.parametrize("text", MARKUP)
def test_markdown_shows_text_as_it_is(text):
    table = Table(text, [text], [[Cell(text)]], caption=[text])
    written = render("md", Report(text, pd.DataFrame(), [table], [text], subtitle=text))
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(written)
    shown = [[(c.type, c.content) for c in t.children] for t in tokens if t.type == "inline"]
    assert shown == [[("text", text)]] * 7


@pytest.mark.parametrize("text", ["=1+1", "+a", "-a", "@a", " =a", "\t=a", "a\r=b", "a\n=b"])
def test_csv_has_no_formula_and_keeps_numbers(text):
    frame = pd.DataFrame({"name": [text], "ratio": [-1.5], "n": [-2]})
    _, (name, *numbers) = csv.reader(io.StringIO(render("csv", Report("", frame, [])), newline=""))
    assert name.strip()[0] not in "=+-@"
    assert numbers == ["-1.5", "-2"]


@pytest.mark.parametrize("how", ["relative", "absolute", "link", "missing"])
def test_a_page_shows_no_log_from_outside_the_folder(record, how):
    def crash(sample):
        if sample["job"] == "s/a/t1/time-1/x":
            sample.update(status="exit", detail="it failed", metrics={}, log="output")

    folder, private = record.cost({"x": (2, 2)}, "a", edit=crash), record.root / "private.txt"
    private.write_text("not for the page")
    (log,) = (folder / "logs").iterdir()
    log.unlink()
    if how == "link":
        log.symlink_to(private)
    elif how != "missing":
        name = json.dumps(str(private) if how == "absolute" else "../private.txt")
        path = folder / "samples.jsonl"
        path.write_text(path.read_text().replace(f'"logs/{log.name}"', name))
    page = render("html", replace(page_reports(recording.analyses(folder))[-1], figures=[]))
    assert "it failed" in page
    assert "not for the page" not in page


def test_the_tradeoff_is_data_too(allocbench, record):
    folders = record.cost({"x": (2, 2)}), record.protection({"x": 90})
    done = allocbench("report", *folders, "--format", "json", "--data", "tradeoff")
    assert [(r["allocator"], r["stop_rate"], r["best"]) for r in json.loads(done.stdout)] == [
        ("x", 0.9, True),
        ("glibc", 0.1, True),
    ]


def test_a_kind_without_cost_or_protection_gets_a_section_and_no_overview(record):
    folder = record.verification()
    page = formats.find("html").render(page_reports(recording.analyses(folder)), False)
    assert "Cost against protection" not in page
    assert "<h2>CVE cases</h2>" in page
    assert "<small>nothing was found</small>" in page
