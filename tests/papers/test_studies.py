"""A user's own study, from its file to an archive that is reproduced elsewhere."""

import io
import json
import shutil
import tarfile
import tomllib
from pathlib import Path

import pytest

from allocbench import UserError, store
from allocbench.cli import studies
from allocbench.papers import packing, running, studyfile
from allocbench.papers.record import Record

STUDY = """
allocators = ["mine={plugin}", "other={library}"]

[parameters]
plugin = "./mine"
library = ""

[experiments.cost]
command = "run --suite 'my suite' --repeat 2 --timing serial"

[experiments.bugs]
command = "protect -b double_free --sizes 16 --trials 2"

[experiments.theirs]
command = "check -a {library}"

[names]
mine = "My Malloc"

[outputs]
"tables/time.tex" = "report cost theirs --table time"
"""
SUITE = """
[benchmarks.tiny]
sources = ["tiny.c"]
command = "{program}"
"""


def planned(tmp_path, text, budget=float("inf"), **parameters):
    source = studyfile.Source(text, str(tmp_path), parameters)
    studies.check(studyfile.read(source, tmp_path / "s.toml"), str(tmp_path), tmp_path / "s.toml")
    work = running.Reproduction(Record([], study=source), tmp_path / "out", budget)
    return {name: entry.words for name, entry, _ in work.rehearse()}


@pytest.mark.system
def test_a_study_is_run_resumed_packed_and_reproduced_without_its_folder(allocbench, tmp_path):
    home = tmp_path / "mon étude"
    allocbench("new", "mine", "--dir", home)
    (home / "my suite").mkdir()
    (home / "my suite/suite.toml").write_text(SUITE)
    (home / "my suite/tiny.c").write_text("int main(void) { return 0; }\n")
    (home / "my suite/.secret").write_text("not for the archive")
    (home / "study.toml").write_bytes(STUDY.replace("\n", "\r\n").encode("utf-8-sig"))

    plugin = f"plugin={home / 'mine'}"
    allocbench("reproduce", home / "study.toml", "--set", plugin, "--skip", "bugs", "--out", "out")
    first = (tmp_path / "out/cost/samples.jsonl").read_text()
    assert "My Malloc" in (tmp_path / "out/figures/tables/time.tex").read_text()
    said = allocbench("reproduce", "--resume", "out").stdout
    assert "Left out theirs: give --set library=VALUE" in said
    assert (tmp_path / "out/cost/samples.jsonl").read_text() == first
    (home / "edited.toml").write_text(STUDY.replace("--trials 2", "--trials 3"))
    assert "bugs has changed" in allocbench.refuses(
        "reproduce", home / "edited.toml", "--resume", "out"
    )

    listed = allocbench("pack", "out", "--output", "artifact.tar.gz").stdout.splitlines()
    assert {"sources/mine/mine.c", "sources/my suite/tiny.c"} <= set(listed)
    assert not any("secret" in name for name in listed)
    shutil.rmtree(home)
    shutil.rmtree(tmp_path / "out")

    asked = allocbench("reproduce", "artifact.tar.gz", "--out", "again", status=2, input="y\n")
    assert "sources/mine/mine.c" in asked.stderr
    assert "allocbench protect -a mine=sources/mine" in asked.stderr
    assert not (tmp_path / "again").exists()
    allocbench("reproduce", "artifact.tar.gz", "--out", "again", "--yes")
    beside = (tmp_path / "again/figures/beside-packed.md").read_text()
    for side in ("packed", "here"):
        assert f"| tiny\\*† | {side} |" in beside
        assert f"| double_free | {side} |" in beside


def test_a_parameter_that_was_missing_can_be_given_on_resuming(allocbench, tmp_path):
    (tmp_path / "study.toml").write_text(
        "allocators = ['guarder', 'other={library}']\nparameters.library = ''\n"
        "experiments.ours.command = 'check -b free_null'\n"
        "experiments.theirs.command = 'check -b free_null -a more={library}'\n[outputs]"
    )
    said = allocbench("reproduce", "study.toml", "--out", "out").stderr
    assert said.index("Without other={library}") < said.index("allocbench check")
    said = allocbench("reproduce", "--resume", "out", "--set", "library=freeguard").stdout
    assert "ours: Without other={library}" in said
    assert store.read(tmp_path / "out/ours").plan.labels == ["glibc", "guarder"]
    assert store.read(tmp_path / "out/theirs").plan.labels == ["glibc", "guarder", "other", "more"]
    assert "theirs has changed" in allocbench.refuses(
        "reproduce", "--resume", "out", "--set", "library=s2malloc"
    )


def test_an_output_may_wait_for_its_experiment_but_a_limit_must_be_met(allocbench, tmp_path):
    study = (
        "allocators = ['guarder']\nparameters.library = ''\n"
        "experiments.ours.command = 'check -b free_null'\n"
        "experiments.cost.command = 'run -b churn -a {library}'\n"
        "outputs.'cost.md' = 'report cost"
    )
    (tmp_path / "table.toml").write_text(study + "'")
    assert (
        "(not made: there are no results of cost)" in allocbench("reproduce", "table.toml").stdout
    )
    (tmp_path / "gate.toml").write_text(study + " --require time<=1.1'")
    said = allocbench("reproduce", "gate.toml", "--out", "gate", status=1).stdout
    assert "(failed: there are no results of cost)" in said


def test_the_budget_goes_to_runs_that_do_not_fix_their_length(tmp_path):
    text = "[experiments]\na.command = 'run'\nb.command = 'run --repeat=3'\nc.command = 'check'"
    assert planned(tmp_path, text) == {"a": ["run"], "b": ["run", "--repeat=3"], "c": ["check"]}
    found = planned(tmp_path, text, budget=300)
    assert found["a"] == ["run", "--budget", "92s"]
    assert found["b"] == ["run", "--repeat=3"]


def test_flags_go_before_the_users_own_command_and_a_value_stays_one_word(tmp_path):
    text = "allocators = ['scudo']\nparameters.x = ''\n"
    text += "experiments.a.command = 'run -- ./p {x} {threads}'"
    words = planned(tmp_path, text, x="two words")["a"]
    assert running.command_line(words, Path("o"), ["--executor=docker"]) == (
        "allocbench run --executor=docker --out o -a scudo -- ./p 'two words' '{threads}'"
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "experiments: give from 1"),
        ("experiments.a.command = 'rm -r x'", "must start with one of run"),
        ("experiments.a.command = 'run --repaet 3'", "experiments.a.command: No such option"),
        ("experiments.a.command = 'run --help'", "No such option"),
        ("experiments.a.command = 'run --out x'", "leave out --out"),
        ("experiments.a.command = 'run ./p'", "put -- before"),
        ("experiments.'../a'.command = 'run'", "becomes a folder"),
        ("experiments.a.command = 'run'\noutputs.'../x' = 'report a'", "within the folder"),
        ("experiments.a.command = 'run'\noutputs.x = 'report a -o /x'", "leave out --output"),
        ("experiments.a.command = 'run'\noutputs.x = 'exec a'", "report or plot"),
        ("experiments.cost.command = 'run'\noutputs.x = 'plot cots'", "did you mean 'cost'"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(tmp_path, text, said):
    with pytest.raises(UserError, match=said):
        planned(tmp_path, text)


def index(**changes):
    usual = {"format": 1, "allocbench": "", "papers": [], "home": "sources", "parameters": {}}
    return json.dumps(usual | {"moved": {}, "needs": []} | changes)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"../escaped": ""}, "not safe"),
        ({"link": None}, "not safe"),
        ({"pack.json": index(home="../escaped"), "study.toml": ""}, "not safe"),
        ({"pack.json": index(format=2)}, "newer allocbench"),
        ({"pack.json": "{"}, "damaged"),
        ({"other": ""}, "has no pack.json"),
    ],
)
def test_an_archive_cannot_reach_outside_its_folder(tmp_path, lacking, files, said):
    if not hasattr(tarfile, "data_filter"):
        lacking("needs Python 3.11.4 or later")
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text or "")
            if text is None:
                entry.type, entry.linkname = tarfile.SYMTYPE, str(tmp_path)
            archive.addfile(entry, io.BytesIO((text or "").encode()))
    with pytest.raises(UserError, match=said):
        packing.unpack(tmp_path / "a.tar.gz", tmp_path / "into")
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("name", ["results", "departures"])
def test_the_studies_behind_the_published_figures_are_valid(tmp_path, name):
    text = (Path(__file__).parents[2] / f"benchmarks/{name}.toml").read_text()
    study = tomllib.loads(text)
    everything = dict.fromkeys(study["parameters"], str(tmp_path))
    assert planned(tmp_path, text, **everything).keys() == study["experiments"].keys()
