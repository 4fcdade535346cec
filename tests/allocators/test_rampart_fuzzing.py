"""Sequences of calls from libFuzzer, checked against a model, across rampart's options.

ALLOCBENCH_FUZZ_RUNS sets the number of inputs for each set of options, for a longer search.
"""

import os
import random
import subprocess

import pytest

pytestmark = pytest.mark.system

VALUES = {
    "canary": [0, 1, 1],
    "wipe": [0, 1, 1],
    "check_freed": [0, 1],
    "quarantine_kib": [0, 1, 64, 512],
    "patrol_after": [0, 1, 256],
    "large_quarantine": [0, 2, 128],
    "shuffle": [0, 1],
    "guards": [0, 1, 1],
    "mapped_spans": [0, 256],
    "whole_pages": [0, 1],
    "sample": [0, 0, 5],
    "huge_pages": [0, 1, 2],
    "retain_kib": [0, 1024, 32768],
    "guard_method": ["auto", "auto", "mprotect"],
    "sweep": [0, 1],
    "sweep_percent": [0, 25],
    "sweep_at_once_mib": [0, 1000],
    "check_family": [0, 1],
    "check_at_exit": [0, 1],
}


@pytest.fixture
def fuzz(require, library, program, tmp_path):
    clang = require("clang")
    built = library(
        "rampart",
        CMAKE_C_COMPILER=clang,
        CMAKE_INTERPROCEDURAL_OPTIMIZATION="OFF",  # with it, clang 14 can crash on coverage
        ALLOCBENCH_SANITIZE="fuzzer-no-link",
        ALLOCBENCH_PREFIXED="ON",
    )
    fuzzer = program("fuzz_calls.c", "-fsanitize=fuzzer", built, compiler=clang)

    def run(seed, runs, **options):
        env = {f"RAMPART_{name.upper()}": str(value) for name, value in options.items()}
        flags = [f"-seed={seed}", f"-runs={runs}", "-max_len=600", "-len_control=0"]
        flags += ["-timeout=60"]
        env["RAMPART_SEED"] = str(seed)
        return subprocess.run(
            [fuzzer, *flags], env=env, cwd=tmp_path, capture_output=True, errors="replace"
        )

    return run


@pytest.mark.parametrize(
    "seed", [*range(1, 5), *(pytest.param(n, marks=pytest.mark.full) for n in range(5, 25))]
)
def test_calls_agree_with_the_model(fuzz, seed):
    choose = random.Random(seed).choice
    options = {name: choose(values) for name, values in VALUES.items() if seed > 1}
    runs = os.environ.get("ALLOCBENCH_FUZZ_RUNS", "600")
    done = fuzz(seed, runs, **options)
    assert done.returncode == 0, f"{options}\n{done.stderr[-3000:]}"
    assert f"Done {runs} runs" in done.stderr


def test_the_model_notices_a_misuse_that_goes_unreported(fuzz):
    assert "the model disagrees" in fuzz(1, 100_000, free_checks=0).stderr
