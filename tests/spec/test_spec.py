"""The SPEC CPU suites, against a stand-in install."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest

from allocbench.measure.cost.suites.spec import speccmds

pytestmark = pytest.mark.system

HERE = Path(__file__).parent
KITS = {
    "spec2017": ("runcpu", "CPU", "657.xz_s", "__HASH__"),
    "spec2006": ("runspec", "CPU2006", "401.bzip2", "__MD5__"),
}


@pytest.fixture
def install(tmp_path, compile_c):
    def make(suite="spec2017"):
        tool, folder, benchmark, checksums = KITS[suite]
        top = tmp_path / "spec"
        for part in ("bin", "config", f"benchspec/{folder}/{benchmark}/exe"):
            (top / part).mkdir(parents=True)
        shutil.copy(compile_c(HERE / "benchmark.c"), top / part / "prog_base.my.label-64")
        (top / "shrc").write_text('export SPEC="$PWD" PATH="$PWD/bin:$PATH"\n')
        (top / "config/mine.cfg").write_text(f"label = my.label-64\n{checksums}\n")
        (top / "config/Example.cfg").write_text("label = example\n")
        for name in (tool, "specinvoke", "specdiff"):
            start = shlex.join([sys.executable, "-S", str(HERE / "stand_in.py"), name])
            (top / "bin" / name).write_text(f'#!/bin/sh\nexec {start} "$@"\n')
            (top / "bin" / name).chmod(0o755)
        return ["run", "--suite", suite, "--suite-dir", top, "--size", "test", "--repeat", 1]

    return make


def statuses(allocbench):
    return {(row["allocator"], row["status"]) for row in allocbench.rows("out")}


def test_2017_is_set_up_run_and_validated(allocbench, install, tmp_path):
    report = allocbench(*install(), "-a", "guarder", "--threads", 2, "--out", "out").stdout
    assert statuses(allocbench) == {("glibc", "ok"), ("guarder", "ok")}
    assert "Not a reportable SPEC result" in report
    assert "Skipped 500.perlbench_r" in report
    calls = (tmp_path / "spec/calls").read_text().splitlines()
    assert len(calls) == 5
    assert all("--threads=2 --action=setup" in call and "=mine.cfg" in call for call in calls)
    stored = b"".join(p.read_bytes() for p in (tmp_path / "out").rglob("*") if p.is_file())
    assert b"libguarder.so" in stored
    assert b"hunter" not in stored


def test_2006_gets_its_comparisons_from_one_ordinary_run(allocbench, install, tmp_path):
    allocbench(*install("spec2006"), "-a", "guarder", "--out", "out", env={"TUNING": "tuned"})
    assert statuses(allocbench) == {("glibc", "ok"), ("guarder", "ok")}
    assert (tmp_path / "spec/calls").read_text().count("--action=validate") == 1


@pytest.mark.parametrize("suite", KITS)
def test_the_run_folder_may_be_named_some_lines_later(allocbench, install, suite):
    env = {"MODE": "generates", "TUNING": "tuned"}
    allocbench(*install(suite), "-a", "glibc", "--out", "out", env=env)
    assert statuses(allocbench) == {("glibc", "ok")}


def test_wrong_output_fails_that_allocator_alone(allocbench, install):
    report = allocbench(*install(), "-a", "bad=glibc:env.SPOIL=1", "--out", "out", status=1).stdout
    assert statuses(allocbench) == {("glibc", "ok"), ("bad", "validation")}
    assert "SPEC found first.out to be wrong" in report


def test_an_earlier_verdict_is_not_taken_for_a_new_one(allocbench, install):
    command = (*install(), "-a", "glibc")
    allocbench(*command, "--out", "earlier")
    allocbench(*command, "--out", "out", env={"MODE": "lazy"}, status=1)
    assert statuses(allocbench) == {("glibc", "validation")}


def test_a_wrapper_from_the_config_is_not_measured(allocbench, install):
    report = allocbench(*install(), "-a", "glibc", env={"MODE": "submit"}, status=1).stdout
    assert "through 'numactl'" in report


def test_the_config_must_be_clear(allocbench, install, tmp_path):
    command = (*install(), "--dry-run")
    (tmp_path / "spec/config/other.cfg").write_text("__HASH__\n")
    assert "--suite-config (there are mine.cfg, other.cfg)" in allocbench.refuses(*command)
    assert "did you mean 'mine.cfg'" in allocbench.refuses(*command, "--suite-config", "mien")
    assert "other.cfg" in allocbench(*command, "--suite-config", "other").stdout


def test_command_files(tmp_path):
    path = tmp_path / "speccmds.cmd"
    path.write_text(
        "-E A 'it'\\''s'\n-E B ''\n-E C 'x\n-o y'\n-E D plain\n-r\n-N C\n-C /run here\n"
        "-i in -o out -e err ../r/p -i own 'a b' 0<&- < in >out 2>> err\n"
    )
    script = speccmds.read(path)
    assert script.env == {"A": "it's", "B": "", "C": "x\n-o y", "D": "plain"}
    argv = ["../r/p", "-i", "own", "a b"]
    assert script.invocations == [speccmds.Invocation(argv, Path("/run here"), "in", "out", "err")]
    path.write_text("-E TOKEN 'secret\n")
    with pytest.raises(ValueError, match=r"^the value of TOKEN has no closing quote$"):
        speccmds.read(path)
