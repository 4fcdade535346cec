"""The allocators' own code under UndefinedBehaviorSanitizer and ThreadSanitizer."""

import os
import platform
import subprocess
from pathlib import Path

import pytest

CONTRACT = Path(__file__).parents[2] / "workloads/contract"
UNUSUAL_OPTIONS = {
    "freeguard": "list_bits=0 fifo=0 canary=off destroy_on_free=1 guard_percent=90 bag_mib=4",
    "guarder": "entropy_bits=0 overprovision=2 canary=random neighbours=1 guard_percent=0",
    "s2malloc": "entropy_bits=2 nearby=9 reserve_percent=0 canary_bytes=16 free_canary_bytes=16 "
    "zero_below=0 check_on_free=1 aes=portable random_layout=0 guard_percent=99",
}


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
def test_no_undefined_behaviour(library, contract, plugin, case, unusual):
    settings = UNUSUAL_OPTIONS.get(plugin, "guard_method=mprotect").split() if unusual else []
    env = {f"{plugin}_{s.split('=')[0]}".upper(): s.split("=")[1] for s in settings}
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
