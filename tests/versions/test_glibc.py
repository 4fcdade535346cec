"""Everything that allocbench compiles, with the GCC 8 and the glibc 2.28 of RHEL 8.

The programs are linked to that glibc's loader and libraries, so they also run on it.
"""

import platform
import shlex
import subprocess

import pytest

import conda_forge
from allocbench.allocators.catalogue import PLUGINS
from allocbench.build.programs import build_program
from allocbench.measure.cost.suites import manifest
from allocbench.measure.cost.suites.selecting import adapt
from allocbench.measure.cost.suites.selection import SuiteRequest

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="installs x86-64 packages")
BRIEFLY = ("--size", "test", "--out", "out")


@pytest.fixture(scope="module")
def toolchain(require):
    packages = ("gxx_impl_linux-64=8", "sysroot_linux-64=2.28")
    with conda_forge.installed(require("micromamba"), *packages) as prefix:
        root = prefix / "x86_64-conda-linux-gnu/sysroot"
        flags = [f"-Wl,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2,--disable-new-dtags"]
        flags += [f"-Wl,-rpath,{folder}" for folder in (root / "lib64", prefix / "lib")]
        flags += ["-Werror=implicit-function-declaration"]
        yield {
            variable: shlex.join([f"{prefix}/bin/x86_64-conda-linux-gnu-{name}", *flags])
            for variable, name in {"CC": "gcc", "CXX": "g++"}.items()
        }


@pytest.fixture(autouse=True)
def in_use(toolchain, monkeypatch):
    for variable, command in toolchain.items():
        monkeypatch.setenv(variable, command)


def test_programs_do_run_on_the_old_glibc(toolchain, tmp_path):
    source = "#include <gnu/libc-version.h>\n#include <stdio.h>\n"
    source += "int main(void) { puts(gnu_get_libc_version()); }\n"
    command = [*shlex.split(toolchain["CC"]), "-xc", "-", "-o", tmp_path / "version"]
    subprocess.run(command, input=source, text=True, check=True)
    assert subprocess.check_output(tmp_path / "version", text=True) == "2.28\n"


def verdicts(allocbench):
    return {row["case"]: row["verdict"] for row in allocbench.rows("out")}


def test_check(allocbench):
    expected = dict.fromkeys(("size_max", "new_and_delete", "first_call_from_preinit"), "pass")
    expected["realloc_growth"] = "pass"
    expected |= {"system_calls": "recorded", "free_when_munmap_fails": "skipped"}
    allocbench("check", "-a", "rampart", *(f"-b{case}" for case in expected), "--out", "out")
    assert verdicts(allocbench) == expected


def test_profile(allocbench):
    assert "churn" in allocbench("profile", "-a", "rampart", "-b", "churn", *BRIEFLY).stdout


def test_protect(allocbench):
    allocbench("protect", "-a", "rampart", "-b", "double_free", "--trials", 2, "--out", "out")
    rows = [row for row in allocbench.rows("out") if row["allocator"] == "rampart"]
    assert {row["detected"] for row in rows} == {"2"}


@pytest.mark.full
@pytest.mark.parametrize("name", sorted(p.parent.name for p in PLUGINS.glob("*/allocator.toml")))
def test_every_allocator_passes_the_whole_check(allocbench, name):
    allocbench("check", "-a", name, "--timeout", 600, "--out", "out")
    assert list(verdicts(allocbench).values()).count("pass") >= 40


@pytest.mark.full
def test_every_workload_builds():
    programs = {}
    for suite in (suite for suite in manifest.shipped().values() if not suite.tree):
        request = SuiteRequest(list(suite.benchmarks), None, [1], None, "x86_64")
        programs |= adapt(suite, request).programs
    assert len(programs) >= 10
    # A program that uses the LLVM pass is built by clang, whatever CC is.
    for name, program in (each for each in programs.items() if not each[1].llvm_pass):
        assert b"/sysroot/lib64/ld-linux" in build_program(name, program, "x86_64").read_bytes()
