import json
import os
import platform
import shutil
import subprocess

import pytest

from allocbench.base import host, paths
from allocbench.build.programs import build_program
from allocbench.measure.check import contract


def test_manifest_and_program_name_the_same_cases():
    program = build_program("contract", contract.programs(False)["contract"], host.arch())
    listed = subprocess.run([program, "--list"], capture_output=True, text=True, check=True)
    assert sorted(listed.stdout.split()) == sorted(contract.cases())


def test_cases_are_listed(allocbench):
    listed = json.loads(allocbench("list", "checks", "--json").stdout)
    assert [case["name"] for case in listed] == list(contract.cases())
    assert "live_4_gib" in allocbench("list", "checks").stdout


def test_report_says_what_was_expected_and_observed(allocbench, broken):
    cases = ("-b", "calloc_zeroes", "-b", "free_null", "-b", "startup_time")
    done = allocbench("check", "-a", broken("dirty_calloc"), *cases, "--out", "out", status=1)
    failure, remedy = (line for line in done.stdout.splitlines() if "calloc_zeroes" in line)
    assert remedy.endswith("allocbench debug out calloc_zeroes -a broken")
    assert contract.cases()["calloc_zeroes"].expected in failure
    assert "from calloc is 0x" in failure
    assert "breaks the contract" in done.stdout
    assert "start-up (ms)" in done.stdout
    columns = {"case", "level", "allocator", "verdict", "expected", "observed", "host", "emulated"}
    assert columns <= allocbench.rows("out")[0].keys()


def test_a_library_without_malloc_gets_no_credit_for_glibc(check, compile_c, tmp_path):
    source = tmp_path / "empty.c"
    source.write_text("int nothing;\n")
    library = compile_c(source, "-shared", "-fPIC")
    rows = check("-a", library, cases=["size_max", "new_failure", "deepbind"], status=1)["empty"]
    assert {row["verdict"] for row in rows.values()} - {"skipped"} == {"invalid"}
    assert "exports no malloc" in rows["size_max"]["observed"]


def test_cxx_cases_are_skipped_without_a_compiler(check):
    rows = check("-a", "glibc", cases=["size_max", "new_failure"], env={"CXX": "no-such-c++"})
    assert rows["glibc"]["size_max"]["verdict"] == "pass"
    assert rows["glibc"]["new_failure"]["verdict"] == "skipped"
    assert "no-such-c++" in rows["glibc"]["new_failure"]["observed"]


def test_heavy_cases_need_thorough(allocbench):
    assert "live_4_gib" not in allocbench("check", "--dry-run").stdout
    assert "live_4_gib" in allocbench("check", "--dry-run", "--thorough").stdout


def test_bad_flags_are_refused(allocbench):
    assert "did you mean 'size_max'" in allocbench.refuses("check", "-b", "sizemax")
    assert "--timeout" in allocbench.refuses("check", "--timeout", "inf")


def test_an_interrupted_check_is_resumed(allocbench, check, tmp_path):
    check("-a", "glibc", cases=["size_max", "free_null"])
    samples = tmp_path / "out/samples.jsonl"
    samples.write_text(samples.read_text().splitlines(True)[0])
    assert "incomplete" in allocbench("report", "out").stdout
    assert "no fault found" in allocbench("check", "--resume", "out").stdout
    assert len(allocbench.rows("out")) == 2


@pytest.mark.full
def test_awkward_paths_work(check, broken, tmp_path):
    folder = tmp_path / "caché: mine"
    folder.mkdir()
    library = folder / "my lib.so"
    shutil.copy(broken("none").partition("=")[2], library)
    cases = ["first_call_from_constructor", "dlopen_with_tls", "dlopen_allocator"]
    env = {"TMPDIR": os.fspath(folder), "ALLOCBENCH_CACHE": os.fspath(folder)}
    rows = check("-a", f"mine={library}", cases=cases, env=env)["mine"]
    assert [rows[case]["verdict"] for case in cases] == ["pass", "pass", "recorded"]
    assert "works after dlopen" in rows["dlopen_allocator"]["observed"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="aarch64 is not emulated here")
def test_cases_run_under_emulation(check, require):
    require("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu")
    require("qemu-aarch64-static", "qemu-user-static")
    cases = ["size_max", "first_call_from_constructor", "steady_churn"]
    rows = check("-a", "guarder", "--arch", "aarch64", cases=cases)["guarder"]
    assert [rows[case]["verdict"] for case in cases] == ["pass", "pass", "skipped"]


@pytest.mark.full
def test_limits_of_a_design_are_shown_once_for_its_variants(allocbench, tmp_path):
    limit = "At most 7 [blocks]. Then NULL"
    folder = shutil.copytree(paths.DATA / "allocators/example", tmp_path / "mine")
    manifest = f'name = "mine"\ndescription = "d"\norigin = "original"\nlimits = ["{limit}"]\n'
    (folder / "allocator.toml").write_text(manifest)
    variants = ("-a", f"one={folder}", "-a", f"two={folder}:seed=2")
    done = allocbench("check", *variants, "-b", "free_null", "--out", "out")
    for shown in (done.stdout, allocbench("report", "out").stdout):
        (line,) = (line for line in shown.splitlines() if limit in line)
        assert "one, two" in line
    plain = allocbench("check", "-a", "glibc", "-b", "free_null", "--out", "plain")
    assert "Limits of the design" not in plain.stdout


@pytest.mark.system
def test_a_declared_limit_excuses_its_own_cost_and_nothing_else(check, tmp_path):
    folder = shutil.copytree(paths.DATA / "allocators/example", tmp_path / "mine")
    with (folder / "example.c").open("a") as source:
        source.write(
            "void *ab_plugin_resize(void *block, size_t size) { return NULL; }\n"
            "bool ab_plugin_trim(void) { __builtin_trap(); }\n"
        )
    cases = ["realloc_growth", "trim_returns_memory"]

    def verdicts(*limits):
        manifest = (paths.DATA / "allocators/example/allocator.toml").read_text()
        (folder / "allocator.toml").write_text(f"{manifest}limits = {json.dumps(limits)}\n")
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        rows = check("-a", folder, cases=cases, status=1)["example"]
        return [rows[case]["verdict"] for case in cases]

    assert verdicts("data_limit: another case") == ["fail", "fail"]
    assert verdicts(*(f"{case}: by design" for case in cases)) == ["recorded", "fail"]
