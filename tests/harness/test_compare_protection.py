"""`compare` on folders from `protect`, `cve replay` and `check`."""

import csv
import io
import random

import pytest

from allocbench.stats import rates


def verdicts(allocbench, *arguments, status=0):
    done = allocbench("compare", *arguments, "--format=csv", status=status)
    rows = csv.DictReader(io.StringIO(done.stdout))
    return {(row["case"], row.get("metric")): row for row in rows}


@pytest.mark.system
def test_a_mitigation_that_is_switched_off_fails_the_gate(allocbench):
    flags = ("protect", "-b", "double free", "--sizes=64", "--trials=30")
    allocbench(*flags, "-amine=freeguard", "--out=old")
    allocbench(*flags, "-amine=freeguard:free_checks=0", "--out=new")
    rows = verdicts(allocbench, "old", "new", status=1)
    fall = rows["every double free", "stop_rate"]
    assert fall["verdict"] == "regressed"
    assert float(fall["change"]) == pytest.approx(float(fall["new_rate"]) - float(fall["old_rate"]))
    assert float(fall["ci_high"]) < -0.5
    back = verdicts(allocbench, "new", "old", "--metric=stop_rate")
    assert back["every double free", "stop_rate"]["verdict"] == "improved"
    assert {metric for _, metric in back} == {"stop_rate"}
    assert "free_checks from 1 to 0" in allocbench("compare", "old", "new", status=1).stdout
    assert {row["change"] for row in verdicts(allocbench, "old", "old").values()} == {"0.0"}
    assert "have no 'time'" in allocbench.refuses("compare", "old", "new", "--metric=time")


@pytest.mark.full
def test_replays_are_compared_case_by_case(allocbench):
    flags = ("cve", "replay", "CVE-2016-5772", "--trials=20")
    allocbench(*flags, "CVE-2017-5357", "-amine=freeguard", "--out=old")
    allocbench(*flags, "-amine=freeguard:free_checks=0", "--out=new")
    allocbench(*flags, "-amine=freeguard", "--out=fewer")
    allocbench(*flags, "-amine=freeguard", "--timeout=9", "--out=hurried")
    row = verdicts(allocbench, "old", "new", status=1)["CVE-2016-5772", "stop_rate"]
    assert (row["old_rate"], row["new_rate"], row["verdict"]) == ("1.0", "0.0", "regressed")
    lenient = ("compare", "old", "fewer", "--fail-above=50%")
    allocbench(*lenient)
    assert "CVE-2017-5357 missing" in allocbench(*lenient, "--fail-unresolved", status=1).stdout
    assert "timeout was 10" in allocbench.refuses("compare", "old", "hurried")


@pytest.mark.system
def test_a_case_of_check_that_begins_to_fail(allocbench, compile_c, tmp_path):
    source = tmp_path / "dirty.c"
    source.write_text(
        """
        #include <string.h>
        void *__libc_malloc(size_t), __libc_free(void *), *__libc_realloc(void *, size_t);
        void *malloc(size_t size) { return __libc_malloc(size); }
        void *realloc(void *block, size_t size) { return __libc_realloc(block, size); }
        void free(void *block) { __libc_free(block); }
        void *calloc(size_t count, size_t size) {
            void *block = __libc_malloc(count * size);
            return block ? memset(block, 0, count * size) : block;
        }
        """
    )
    library = compile_c(source, "-shared", "-fPIC", "-fno-builtin")
    flags = ("check", "-b", "product_overflow")
    allocbench(*flags, "-amine=glibc", "--out=old")
    allocbench(*flags, f"-amine={library}", "--out=new", status=1)
    for old, new, verdict in (
        ("old", "new", "newly-failing"),
        ("new", "old", "fixed"),
        ("new", "new", "still-failing"),
        ("old", "old", "within-limit"),
    ):
        rows = verdicts(allocbench, old, new, status=int(verdict == "newly-failing"))
        assert rows["product_overflow", None]["verdict"] == verdict
    allocbench("cve", "replay", "CVE-2017-5357", "-amine=glibc", "--trials=1", "--out=other")
    assert "the same one of these commands" in allocbench.refuses("compare", "old", "other")


@pytest.mark.parametrize(("old", "new"), [(0.5, 0.5), (0.9, 0.7), (0.98, 0.9)])
def test_the_interval_of_a_difference_covers_the_truth(old, new):
    draw, trials, covered = random.Random(1), 30, 0
    for _ in range(2000):
        then, now = (sum(draw.random() < share for _ in range(trials)) for share in (old, new))
        low, high = rates.difference(rates.wilson(now, trials), rates.wilson(then, trials)).bounds
        covered += low <= new - old <= high
    assert 0.93 < covered / 2000 < 0.99
