"""The allocators' own code under UndefinedBehaviorSanitizer and ThreadSanitizer."""

import os
import platform
import subprocess
from pathlib import Path

import pytest

pytestmark = [pytest.mark.system, pytest.mark.full_except("rampart", "guarder")]

CONTRACT = Path(__file__).parents[2] / "workloads/contract"


@pytest.fixture(scope="module")
def contract(program):
    first, *others = sorted(CONTRACT.glob("*.c"))
    return program(first, *others, "-rdynamic")


@pytest.mark.parametrize(
    "case",
    [
        "near_size_max",
        "impossible_size",
        "requested_alignment",
        "huge_alignment",
        "zero_size",
        "shadow_model_threads",
        "fork_then_threads",
    ],
)
@pytest.mark.parametrize("unusual", [False, True])
def test_no_undefined_behaviour(library, contract, plugin, case, unusual, unusual_options):
    settings = unusual_options if unusual else {}
    env = {f"{plugin}_{name}".upper(): value for name, value in settings.items()}
    env["LD_PRELOAD"] = str(library(plugin, ALLOCBENCH_SANITIZE="undefined"))
    done = subprocess.run([contract, case], env=env, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout


def run_under_thread_sanitizer(library, program, name, *arguments):
    prefixed = library(name, ALLOCBENCH_SANITIZE="thread", ALLOCBENCH_PREFIXED="ON")
    races = program("races.c", "-fsanitize=thread", prefixed)
    # Older runtimes cannot cope with the address randomisation of newer kernels.
    command = ["setarch", platform.machine(), "-R", races, *arguments]
    env = {"PATH": os.environ["PATH"], "TSAN_OPTIONS": "halt_on_error=1"}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)


def test_no_data_race(library, program, hardened):
    """Leaves out `example`, whose synchronisation is inside glibc, out of the sanitizer's sight."""
    done = run_under_thread_sanitizer(library, program, hardened)
    assert (done.stdout, done.stderr) == ("done\n", "")


def test_thread_sanitizer_sees_races_in_our_heaps(library, program):
    assert "data race" in run_under_thread_sanitizer(library, program, "guarder", "racy").stderr
