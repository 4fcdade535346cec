"""The shipped cases are what they claim to be."""

import re
from collections import Counter, defaultdict

import pytest

from allocbench.measure.cve import manifest
from allocbench.measure.cve.analysis import program_of

CASES = manifest.shipped()
REAL = [case for case in CASES.values() if case.kind == "real"]
SMOKE = ["CVE-2022-37434", "CVE-2016-3189"]


def test_cases_cover_the_papers_and_the_bug_classes():
    assert Counter(paper for case in CASES.values() for paper in case.papers) == {
        "FreeGuard, table 5": 10,
        "S2malloc, table 3": 8,
        "DangZero, section 6.1": 6,
        "Heap Server, section 6.1": 2,
    }
    for case in CASES.values():
        assert "S2malloc, table 3" not in case.papers or {*case.variants} == {"repeated", "spray"}
    assert len(REAL) >= 22
    assert len({case.software for case in REAL}) >= 12
    classes = {"use after free", "double free", "overflow", "over-read"}
    assert {case.bug_class for case in REAL} >= classes
    assert {case.id for case in CASES.values() if case.converted} == {
        "gzip-1.2.4",
        "polymorph-0.4.0",
    }


def test_models_that_differ_only_in_names_and_sizes_are_one_program():
    programs = defaultdict(set)
    for case in CASES.values():
        if not case.real and not case.generic:
            source = (manifest.FOLDER / case.id / "trigger.c").read_text()
            shape = re.sub(r"\d+|true|false", "", source.replace(case.function, ""))
            programs[shape].add(program_of(case))
    assert all(len(names) == 1 for names in programs.values())
    assert len(programs) == len(set().union(*programs.values()))


@pytest.mark.parametrize(
    "names",
    [
        pytest.param(["model"], marks=pytest.mark.full),
        SMOKE,
        pytest.param(["real"], marks=pytest.mark.full),
    ],
    ids=["models", "two real", "all real"],
)
def test_cases_verify(allocbench, require, names):
    require("valgrind")
    if names != ["model"]:
        require("micromamba")
    allocbench("cve", "verify", *names, "--out", "out")
    rows = allocbench.rows("out")
    assert {row["status"] for row in rows} == {"ok"}
    assert {row["case"] for row in rows} == {case.id for case in manifest.select(tuple(names))}
