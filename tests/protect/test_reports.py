"""The command line of `protect`, its statistics, and the outside check."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest

import allocbench as api
from allocbench.measure.trials.analysis import Batch
from allocbench.model.samples import Status
from allocbench.model.trials import BatchSample, Counts, Outcome
from allocbench.render.cells import percent
from allocbench.stats import rates
from allocbench.stats.interval import Interval

PROMISED = "probe,size,allocator,trials,detected,faulted,harmless,missed,crashed,invalid,rate,"
PROMISED += "ci_low,ci_high,stop_rate,stop_ci_low,stop_ci_high,host,arch,emulated"


def test_wilson_intervals():
    assert rates.wilson(81, 263) == Interval(
        81 / 263, pytest.approx(0.2553, abs=1e-4), pytest.approx(0.3662, abs=1e-4)
    )
    assert (rates.wilson(0, 20).low, rates.wilson(20, 20).high) == (0, 1)
    chance, covered = random.Random(1), 0
    for _ in range(4000):
        truth = chance.random()
        found = rates.wilson(sum(chance.random() < truth for _ in range(25)), 25)
        covered += found.low <= truth <= found.high
    assert 0.935 < covered / 4000 < 0.97


def test_rates_are_over_valid_trials_and_never_rounded_to_certainty():
    counts = Counts.of(dict(zip(Outcome, (3, 1, 2, 3, 1, 2), strict=True)))
    batch = Batch(None, None, BatchSample("", "", "", Status.OK, metrics=counts), "")
    assert (counts.trials, batch.stop_rate.value, batch.rate.value) == (12, 0.4, 0.6)
    assert list(map(percent, (0, 0.001, 0.999, 1))) == ["0%", "1%", "99%", "100%"]


@pytest.mark.system
def test_columns_figures_and_repeatability(protect, allocbench):
    flags = (["guarder"], ["overflow", "write_after_spray"], "--sizes=16,255", "--trials=12")
    first, second = protect(*flags), protect(*flags)
    assert set(PROMISED.split(",")) <= first[0].keys()
    assert len(first) == (6 + 3) * 2 * 2  # probes and attackers, sizes, allocators

    def counts(rows):
        return [[r[c] for c in ("trials", *Outcome)] for r in rows if r["allocator"] == "guarder"]

    assert counts(first) == counts(second)
    assert any(0 < int(row["missed"]) < 12 for row in first), "the trials share a seed"
    assert (protect.folder / "protection.png").read_bytes().startswith(b"\x89PNG")
    assert list(api.load(protect.folder)["trials"]) == [12] * len(first)
    assert "overflow_linear" in protect.stdout.partition("Worst probe")[2]
    as_json = json.loads(allocbench("report", protect.folder, "--format=json").stdout)
    assert as_json[0]["size"] == 16


def test_long_table_is_shown_on_request(protect, allocbench):
    protect(["glibc"], ["double-free"], "--trials=1")
    assert "Each probe and size, with" not in protect.stdout
    assert "Each probe and size, with" in allocbench("report", protect.folder, "--details").stdout
    refusal = allocbench.refuses("report", protect.folder, "--format=csv", "--data=curves")
    assert "has no 'curves' data" in refusal


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-b", "double_fre"], "did you mean 'double_free'"),
        (["--sizes", "8"], "at least 16"),
        (["--sizes", "2000000"], "1048576"),
        (["--trials", "0"], "--trials"),
        (["--diagnostic", "("], "not a regular expression"),
        (["-b", "mimalloc-bench"], "--suite-dir"),
        (["--suite-dir", "."], "holds no programs"),
    ],
)
def test_bad_usage(allocbench, flags, words):
    assert words in allocbench.refuses("protect", *flags)


STAND_INS = {
    "double_free_x": "free(p); free(p); MISSED;",
    "zero_after_free_x": "free(p); if (p[100]) MISSED;",
    "one_mbyte_overflow_x": "p[1L << 40] = 1; MISSED;",
    "write_after_free_x": "*(size_t *)(p - 8) = 1L << 40 | 5; free(p); MISSED;",
    "impossibly_large_x": "if (malloc(-2)) MISSED;",
    "malloc_reuse_x": "for (;;) pause();",
}


def test_outside_programs_under_both_rules(protect, mock, tmp_path):
    folder = tmp_path / "a tree é" / "out/bench/security"
    folder.mkdir(parents=True)
    (folder / "build.ninja").write_text("")
    head = '#define MISSED puts("NOT_CAUGHT")\n'
    head += "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string", "unistd"))
    for name, body in STAND_INS.items():
        source = (
            f"{head}int main() {{ char *p = memset(malloc(2000), 1, 2000); malloc(9); {body} }}"
        )
        command = ["cc", "-w", "-fno-builtin", "-xc", "-", "-o", folder / name]
        subprocess.run(command, input=source, text=True, check=True)
    dead = mock("dead", "moody", MOOD="abort at start")
    flags = ("--suite-dir", folder.parents[2], "--trials=2", "--timeout=2")
    rows = protect([dead], ["mimalloc-bench"], *flags, status=1)
    found = {
        row["probe"].removeprefix("mimalloc-bench/"): (
            row["own_rule"],
            row["rate"],
            row["stop_rate"],
        )
        for row in rows
        if row["allocator"] == "glibc"
    }
    assert found == {
        "double_free_x": ("2", "1.0", "1.0"),
        "zero_after_free_x": ("0", "0.0", "0.0"),
        "one_mbyte_overflow_x": ("2", "1.0", "1.0"),
        "write_after_free_x": ("2", "0.0", "0.0"),  # a crash inside free passes only its own rule
        "impossibly_large_x": ("2", "1.0", "0.0"),
        "malloc_reuse_x": ("0", "0.0", "0.0"),
    }
    assert {row["invalid"] for row in rows if row["allocator"] == "dead"} == {"2"}


@pytest.mark.full
def test_real_mimalloc_bench_tree(protect):
    tree = os.environ.get("MIMALLOC_BENCH_DIR", "")
    if not Path(tree, "out/bench/security").is_dir():
        pytest.skip("set MIMALLOC_BENCH_DIR to a built mimalloc-bench tree")
    rows = protect(["glibc"], ["mimalloc-bench"], "--suite-dir", tree, "--trials=1")
    assert len(rows) == 116
    assert 55 < sum(int(row["own_rule"]) for row in rows) < 80
