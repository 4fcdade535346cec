"""Each probe's bug really happens, and its twin has none."""

import os
import subprocess

import pytest

from allocbench.base import host
from allocbench.build.programs import build_program
from allocbench.measure.protect import catalogue
from allocbench.measure.trials.programs import probe_program
from allocbench.model.protect import Part

CASES = catalogue.cases()
PROBES = [name for name, case in CASES.items() if case.part == Part.PROBES]
# Memcheck 3.19 does not compare a delete's size with the block's.
SEEN_BY_VALGRIND = [name for name in PROBES if not name.startswith("delete_as")]
SMOKE = ("double_free_delayed", "overflow_terminator", "stale_data")


@pytest.fixture(scope="module")
def probe():
    return build_program("probe", probe_program(), host.arch())


def test_manifest_and_program_list_the_same_probes(probe):
    listed = subprocess.check_output([probe, "--list"], text=True).split()
    assert set(listed) == {case.probe for case in CASES.values() if case.probe} | {"control"}
    assert len(PROBES) >= 30


@pytest.mark.system
def test_every_probe_can_be_missed(protect, mock):
    allocators = [
        mock("tags", "naive"),
        mock("list", "naive", NAIVE_CACHE="plain"),
        mock("masked", "naive", NAIVE_CACHE="masked"),
        mock("lazy", "naive", NAIVE_CACHE="plain", NAIVE_LAZY_CALLOC="1"),
    ]
    # A one-byte error reaches a victim only where blocks touch, as FreeGuard's do.
    rows = protect([*allocators, "freeguard:canary=off"], ["probes"], "--sizes=64", "--trials=6")
    missed = {row["probe"] for row in rows if row["missed"] != "0"}
    # This one has no victim: the question is whether it is stopped, which is tested below.
    assert missed == set(PROBES) - {"write_after_free"}


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in SMOKE else pytest.mark.full) for n in SEEN_BY_VALGRIND],
)
def test_valgrind_sees_the_bug_and_nothing_in_its_twin(probe, require, name):
    def errors(mode, seed=0):
        command = [require("valgrind"), "-q", "--error-exitcode=99", "--exit-on-first-error=yes"]
        env = os.environ | {"PROBE_SEED": str(seed)}
        done = subprocess.run([*command, probe, name, "48", mode], env=env, capture_output=True)
        return done.returncode, done.stderr

    assert errors("twin") == (0, b"")
    # A skipping overflow may land in another live block, where Memcheck sees nothing wrong.
    assert any(errors("bug", seed)[0] == 99 for seed in range(8))


@pytest.mark.full
@pytest.mark.parametrize(
    "name", [n for n in CASES if n.startswith("persistent") and n == CASES[n].probe]
)
def test_valgrind_sees_each_attackers_bug_and_nothing_in_its_twin(probe, require, name):
    def status(mode, seed=0):
        command = [require("valgrind"), "-q", "--error-exitcode=99", "--exit-on-first-error=yes"]
        env = os.environ | {"PROBE_SEED": str(seed)}
        return subprocess.run(
            [*command, probe, name, "48", mode, "3000"], env=env, capture_output=True
        ).returncode

    assert status("twin") == 0
    # A skipping attacker may succeed at once, with a write that Memcheck takes for a valid one.
    assert any(status("bug", seed) == 99 for seed in range(8))


@pytest.mark.full
def test_no_attackers_twin_raises_an_alarm_under_any_allocator(protect):
    rows = protect(
        ["all"], ["persistent"], "--trials=1", "--sizes=40,50000", "--attack-budget=5000"
    )
    assert {(row["status"], row["invalid"]) for row in rows} == {("ok", "0")}


@pytest.mark.parametrize("sizes", ["40", None])
@pytest.mark.full
def test_no_twin_raises_an_alarm_under_any_allocator(protect, sizes):
    flags = [f"--sizes={sizes}"] if sizes else []
    rows = protect(["all"], ["probes", "game"], "--trials=1", "--rounds=20", *flags)
    assert {(row["status"], row["invalid"]) for row in rows} == {("ok", "0")}


@pytest.mark.system
def test_rates_follow_the_mitigations(protect):
    allocators = ["on=s2malloc", "off=s2malloc:canary_bytes=0,free_canary_bytes=0,free_checks=0"]
    names = ["overflow_one_byte", "write_after_free", "double_free", "read_after_free"]
    rows = protect(allocators, names, "--sizes=100,1048576", "--trials=20")
    found = {(r["probe"], r["size"], r["allocator"]): float(r["stop_rate"]) for r in rows}
    for probe in names[:3]:
        assert found[probe, "100", "on"] >= 0.9
        assert found[probe, "100", "off"] == 0
    faulted = {(r["size"], r["faulted"]) for r in rows if r["probe"] == "read_after_free"}
    assert faulted == {("100", "0"), ("1048576", "20")}


@pytest.mark.system
def test_checks_in_memcpy_and_the_string_functions_are_seen(protect):
    allocators = ["on=metalloc", "off=metalloc:bounds=0"]
    rows = protect(allocators, ["copy-overflow"], "--sizes=64", "--trials=2")
    detected = {(row["allocator"], row["probe"]) for row in rows if row["detected"] == "2"}
    checked = {row["probe"] for row in rows}
    assert len(checked) == 12
    assert {probe for label, probe in detected if label == "on"} == checked
    assert "off" not in dict(detected)
