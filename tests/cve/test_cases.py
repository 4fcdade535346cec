"""The shipped cases are what they claim to be."""

from collections import Counter

import pytest

from allocbench.measure.cve import manifest

CASES = manifest.shipped()
REAL = [case for case in CASES.values() if case.kind == "real"]
SMOKE = ["CVE-2022-37434", "CVE-2016-3189", "gh-91153"]


def test_cases_cover_the_papers_and_the_bug_classes():
    assert Counter(paper for case in CASES.values() for paper in case.papers) == {
        "FreeGuard, table 5": 10,
        "S2malloc, table 3": 8,
        "DangZero, section 6.1": 6,
        "Heap Server, section 6.1": 2,
    }
    for case in CASES.values():
        assert "S2malloc, table 3" not in case.papers or {*case.variants} == {"repeated", "spray"}
    assert len(REAL) >= 10
    assert len({case.software for case in REAL}) >= 5
    classes = {"use after free", "double free", "overflow", "over-read"}
    assert {case.bug_class for case in REAL} >= classes
    assert {case.id for case in CASES.values() if case.converted} == {
        "gzip-1.2.4",
        "polymorph-0.4.0",
    }


@pytest.mark.parametrize(
    "names",
    [["model"], SMOKE, pytest.param(["real"], marks=pytest.mark.full)],
    ids=["models", "three real", "all real"],
)
def test_cases_verify(allocbench, require, names):
    require("valgrind")
    if names != ["model"]:
        require("micromamba")
    allocbench("cve", "verify", *names, "--out", "out")
    rows = allocbench.rows("out")
    assert {row["status"] for row in rows} == {"ok"}
    assert {row["case"] for row in rows} == {case.id for case in manifest.select(tuple(names))}
