"""Really measured folders of each format version stay readable, and damage to them is located."""

import csv
import json
import math
import re
import shutil
import statistics
from pathlib import Path

import pytest

import allocbench as api
from allocbench import UserError, store
from allocbench.store.reading import FORMAT

FORMATS = Path(__file__).parent / "formats"
KEPT = pytest.mark.parametrize(
    "kept", sorted(f"{p.parent.name}/{p.name}" for p in FORMATS.glob("*/*"))
)
MEASURING = {"run", "check", "protect", "cve", "profile"}


@pytest.fixture
def copy(tmp_path):
    return lambda kind="run": shutil.copytree(FORMATS / str(FORMAT) / kind, tmp_path / "é r")


def refusal(folder):
    with pytest.raises(UserError) as caught:
        store.read(folder)
    return str(caught.value).removeprefix(f"{folder}/")


def number_or_text(text):
    try:
        return float(text)
    except ValueError:
        return text


def test_every_version_is_kept():
    for version in range(1, FORMAT + 1):
        headers = [json.loads(p.read_text()) for p in FORMATS.glob(f"{version}/*/run.json")]
        assert {header["format"] for header in headers} == {version}
        assert {header["plan"]["kind"] for header in headers} >= MEASURING


@KEPT
def test_a_kept_folder_gives_the_figures_that_it_gave(allocbench, kept):
    with (FORMATS / kept / "expected.csv").open() as file:
        expected = list(csv.DictReader(file))
    assert expected
    for then, now in zip(expected, allocbench.rows(FORMATS / kept), strict=True):
        del then["run"]
        figures = [{name: number_or_text(row[name]) for name in then} for row in (then, now)]
        assert figures[1] == pytest.approx(figures[0])
    lines = (FORMATS / kept / "samples.jsonl").read_text().splitlines()
    assert len(api.load(FORMATS / kept)) == len(lines)


def test_a_kept_ratio_follows_from_its_samples(allocbench):
    folder, logs = FORMATS / "1/run", {"glibc": [], "guarder": []}
    for sample in map(json.loads, (folder / "samples.jsonl").read_text().splitlines()):
        if sample["pass"] == "time" and "churn" in sample["case"]:
            logs[sample["allocator"]].append(math.log(sample["metrics"]["time"]))
    ratio = math.exp(statistics.fmean(logs["guarder"]) - statistics.fmean(logs["glibc"]))
    rows = {(r["benchmark"], r["allocator"], r["metric"]): r for r in allocbench.rows(folder)}
    assert float(rows["churn", "guarder", "time"]["ratio"]) == pytest.approx(ratio)


def test_a_timeline_reads_as_it_was_stored():
    lines = (FORMATS / "1/run/samples.jsonl").read_text().splitlines()
    stored = [sample["timeline"] for sample in map(json.loads, lines) if "timeline" in sample]
    loaded = api.load(FORMATS / "1/run").timeline.dropna()
    assert stored
    assert [list(timeline) for timeline in loaded] == stored
    assert [(len(t), t[-1]) for t in loaded] == [(len(t), t[-1]) for t in stored]


@KEPT
def test_a_kept_folder_names_no_machine(kept):
    assert store.read(FORMATS / kept).provenance.host.name == "recorded"
    for path in (path for path in (FORMATS / kept).rglob("*") if path.is_file()):
        assert not re.search(r"(?<![\w./])/(home|root|tmp|work)/", path.read_text()), path


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.rstrip(),
        lambda data: data.replace(b"\n", b"\n \n"),
    ],
    ids=["BOM", "CRLF", "no last newline", "blank lines"],
)
def test_files_that_an_editor_saved_read_the_same(copy, saved):
    before = store.read(folder := copy())
    for name in ("run.json", "samples.jsonl"):
        (folder / name).write_bytes(saved((folder / name).read_bytes()))
    assert store.read(folder) == before


def test_a_file_name_that_is_not_utf8_is_no_damage(copy):
    path = (folder := copy()) / "samples.jsonl"
    path.write_text(path.read_text().replace('"status"', r'"detail":"caf\udce9","status"', 1))
    assert store.read(folder).samples[0].detail == "caf\udce9"


@pytest.mark.parametrize("torn", [b'{"job":"qui', b'{"detail":"caf\xc3', b"\0" * 512])
def test_a_torn_last_line_is_skipped_but_only_there(copy, torn):
    path = (folder := copy()) / "samples.jsonl"
    *whole, last = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(whole) + torn)
    with pytest.warns(store.StoreWarning, match=rf"samples\.jsonl:{len(whole) + 1}: .*torn"):
        assert len(store.read(folder).samples) == len(whole)
    path.write_bytes(b"".join(whole) + torn + b"\n" + last)
    assert refusal(folder).startswith(f"samples.jsonl:{len(whole) + 1}: damaged")


def damage_first(path, pattern, replacement):
    """Returns the number of the line that changed."""
    data = path.read_bytes()
    found = re.search(pattern.encode(), data)
    path.write_bytes(data[: found.start()] + replacement.encode("latin-1") + data[found.end() :])
    return data.count(b"\n", 0, found.start()) + 1


@pytest.mark.parametrize(
    ("kind", "pattern", "replacement", "cause"),
    [
        ("run", r'"time":[\d.]+', '"time":"1.5"', "metrics: expected `int | float`, got `str`"),
        ("run", r'"time":[\d.]+', '"time":true', "got `bool`"),
        ("run", r'"time":[\d.]+', '"time":NaN', "metrics: expected"),
        ("run", r'"time":[\d.]+', '"time":1e999', "metrics: expected"),
        ("run", r'"metrics":\{"time"', '"metrix":{"time"', "no metrics"),
        ("run", r'"status":"ok",', "", "missing required field `status`"),
        ("run", r'"output":"\w+"', '"output":[]', "output: expected `str`"),
        ("run", r'"timeline":\[', '"timeline":[[1],', "timeline[0]"),
        ("run", r'"pass":"memory"', '"pass":"m\xe9moire"', "not UTF-8"),
        pytest.param("run", r'"served":', '"served":' + "[" * 100_000, "JSON", id="deep"),
        ("check", r'"verdict":"pass"', '"verdict":"fine"', "verdict: invalid enum value 'fine'"),
        ("check", r'"observed"', '"seen"', "`observed`"),
        ("check", r'"value"', '"figure"', "metrics: object missing required field `value`"),
        ("protect", r'"missed":\d+', '"missed":99', "do not add up"),
        ("protect", r'"wins"', '"losses"', "no wins"),
        ("protect", r'"per_process":\{', '"metrics":{},"per_process":{', "is missing"),
        ("cve", r'"detected":0', '"detected":0.5', "metrics.detected: expected `int`"),
        ("cve", r'"endings"', '"ends"', "no endings"),
        ("profile", r'"allocations"', '"calls"', "metrics.allocations"),
        ("profile", r'"sizes":\[', '"sizes":[[0,1],', "not positive"),
    ],
)
def test_a_damaged_sample_is_refused_with_its_line(copy, kind, pattern, replacement, cause):
    line = damage_first((folder := copy(kind)) / "samples.jsonl", pattern, replacement)
    assert refusal(folder).startswith(f"samples.jsonl:{line}: damaged: ")
    assert cause in refusal(folder)


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        (r'"format": \d+', '"format": 99, "plan": 0', "format version 99 is newer"),
        (r'"format": \d+', '"format": "1"', "format: expected `int`"),
        (r'"format": \d+', '"format": 0', "format: expected `int` >= 1"),
        (r'"cpus": \d+', '"cpus": "two"', "provenance.host.cpus: expected `int`"),
        (r'"host": \{\s+"name"', '"host": {"nom"', "missing required field `name`"),
        (r'"emulated": false', '"emulated": "false"', "expected `bool`"),
        (r'"kind": "run"', '"kind": "walk"', "no kind of run 'walk'"),
        (r'"kind": "run"', '"kind": "r\xe9"', "not UTF-8"),
        (r'"kind": "run"', '"kind": run', "not valid JSON"),
        (r'"threads": 1', '"threads": null', "threads: expected `int`"),
        (r'"threaded"', '"threded"', "threded: unknown key"),
        (r'"block": 2', '"block": "2"', "spec.block: expected `int`"),
        (r'"allocator": "guarder"', '"allocator": "other"', "no allocator 'other'"),
    ],
)
def test_a_damaged_header_is_refused_with_its_line(copy, pattern, replacement, cause):
    line = damage_first((folder := copy()) / "run.json", pattern, replacement)
    assert refusal(folder).startswith(f"run.json:{line}: ")
    assert cause in refusal(folder)


@pytest.mark.parametrize("text", ["", "[]", "null", '{"format": 1}', '{"format": 1, "plan": {'])
def test_a_header_with_nothing_in_it(copy, text):
    ((folder := copy()) / "run.json").write_text(text)
    assert refusal(folder).startswith("run.json:1: damaged")


def test_a_file_in_place_of_its_folder(allocbench, copy):
    message = allocbench.refuses("report", (folder := copy()) / "run.json")
    assert message.endswith(f"is a file; did you mean {folder}?")
