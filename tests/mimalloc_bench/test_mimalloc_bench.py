import os
import shutil
from pathlib import Path

import pytest

from allocbench.measure.cost.suites import manifest

pytestmark = pytest.mark.system

PROGRAMS = (
    *("cfrac", "espresso", "barnes", "larson", "larson-sized", "mstress", "rptest", "alloc-test"),
    *("xmalloc-test", "glibc-simple", "glibc-thread", "malloc-large", "mleak", "cache-scratch"),
    *("cache-thrash", "sh6bench", "sh8bench"),
)
SPEC = {
    "602.gcc_s": "sgcc",
    "620.omnetpp_s": "omnetpp_s",
    "623.xalancbmk_s": "xalancbmk_s",
    "648.exchange2_s": "exchange2_s",
}
SUITE = ("run", "--suite", "mimalloc-bench", "--repeat", 1, "--out", "out")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def install(compile_c):
    def copy(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(compile_c(Path(__file__).with_name("stand_in.c")), path)

    return copy


@pytest.fixture
def tree(tmp_path, install):
    root = tmp_path / "mes {threads} données" / "mimalloc-bench"
    for name in PROGRAMS:
        install(root / "out/bench" / name)
    write(root / "bench/espresso/largest.espresso", "")
    write(root / "bench/barnes/input", "bodies")
    return root


@pytest.fixture
def run(allocbench, tree, tmp_path):
    """Runs the suite; gives the distinct command lines that stand-ins saw, and the report."""

    def go(*arguments, allocator="glibc", status=0):
        log = tmp_path / "log"
        log.touch()
        arguments = (*SUITE, "--suite-dir", tree, "-a", allocator, *arguments)
        done = allocbench(*arguments, env={"STAND_IN_LOG": str(log)}, status=status)
        return set(log.read_text().replace(str(tree), "TREE").splitlines()), done.stdout

    return go


def values(allocbench, metric):
    rows = allocbench.rows("out")
    return {r["benchmark"]: float(r["value"]) for r in rows if r["metric"] == metric and r["value"]}


def test_full_size_has_the_original_arguments_and_scores(run, allocbench, tree):
    before = contents(tree)
    seen, report = run("--threads", 3)
    assert seen == {
        "cfrac 17545186520507317056371138836327483792789528",
        "espresso TREE/bench/espresso/largest.espresso",
        "barnes < bodies",
        "larson 5 8 1000 5000 100 4141 3",
        "larson-sized 5 8 1000 5000 100 4141 3",
        "mstress 3 50 25",
        "rptest 3 0 1 2 500 1000 100 8 16000",
        "alloc-test 3",
        "xmalloc-test -w 3 -t 5 -s 64",
        "glibc-simple",
        "glibc-thread 3",
        "malloc-large",
        "mleak 5",
        "mleak 50",
        "cache-scratch 3 1000 1 2000000 3",
        "cache-thrash 3 1000 1 2000000 3",
        "sh6bench 6",
        "sh8bench 6",
    }
    assert values(allocbench, "score") == pytest.approx(
        {
            "larson": 2500,
            "larson-sized": 26e6,
            "xmalloc-test": 17.871,
            "glibc-thread": 5667,
            "rptest": 1415,
        }
    )
    assert "redis, rocksdb, lua" in report
    assert "not measured at equal work" in report
    assert contents(tree) == before


def test_short_size_says_what_it_cannot_shorten(run):
    seen, report = run("--size", "short", "-b", "larson", "-b", "malloc-large")
    assert seen == {"larson 1 8 1000 5000 100 4141 2", "malloc-large"}
    assert "at any --size: malloc-large." in report


def test_thread_limits_are_respected(run):
    seen, report = run("-b", "alloc-test", "--threads", "16,17")
    assert seen == {"alloc-test 16"}
    assert "alloc-test at 17 threads: its thread limit is 16" in report


@pytest.mark.parametrize(("name", "status"), [("larson", "no-score"), ("cfrac", "no-output")])
def test_a_silent_program_has_no_result(run, allocbench, name, status):
    run("-b", name, allocator="silent=glibc:env.STAND_IN_SILENT=1", status=1)
    rows = [row for row in allocbench.rows("out") if row["allocator"] == "silent"]
    assert {(row["status"], row["value"]) for row in rows} == {(status, "")}


def test_applications_run_on_copies(run, allocbench, tree, install, require):
    require("make")
    for path in ("rocksdb-9.1/db_bench", "lean/bin/lean", "lean/bin/leanpkg"):
        install(tree / "extern" / path)
    for name, program in SPEC.items():
        folder = f"spec2017/benchspec/CPU/{name}/run/run_base_refspeed_malloc-test-m64.0000"
        install(tree.parent / folder / f"{program}_base.malloc-test-m64")
    write(tree / "extern/lean/library/old.olean", "stale")
    write(tree / "extern/mathlib/old.olean", "stale")
    write(tree / "extern/lua/lua", "stale")
    record = '\t@echo $@ >> "$$STAND_IN_LOG"\n'
    write(tree / "extern/lua/makefile", f"lua:\n{record}\techo new > lua\nclean:\n\trm lua\n")
    write(
        tree / "extern/linux-6.5.1/Makefile",
        f"vmlinux:\n{record}\tcp $(O)/config $(O)/vmlinux\nallnoconfig:\n\techo n > $(O)/config\n",
    )
    before = contents(tree.parent)
    names = ["rocksdb", "lua", "linux", "lean", "lean-mathlib", *(f"spec-{name}" for name in SPEC)]
    seen, _ = run(*(word for name in names for word in ("-b", name)))
    assert {"lua", "vmlinux", "lean --make -j 2", "leanpkg build"} <= seen
    assert values(allocbench, "time").keys() >= set(names)
    assert contents(tree.parent) == before


def test_a_missing_program_names_its_package(allocbench, tree):
    write(tree / "bench/z3/test1.smt2", "")
    arguments = (*SUITE, "--suite-dir", tree, "-b", "z3")
    assert "install the package z3" in allocbench.refuses(*arguments, env={"PATH": "/nowhere"})


def test_without_a_tree_it_says_how_to_get_one(allocbench, tmp_path):
    assert "github.com/daanx" in allocbench.refuses(*SUITE, env={"MIMALLOC_BENCH_DIR": ""})
    assert "has no out/bench" in allocbench.refuses(*SUITE, "--suite-dir", tmp_path)


@pytest.fixture
def redis(tree, require):
    folder = tree / "extern/redis-7.0/src"
    folder.mkdir(parents=True)
    for name in ("redis-server", "redis-benchmark"):
        (folder / name).symlink_to(require(name, "redis-server"))
    return folder


@pytest.mark.full
def test_redis_serves_on_a_private_socket(run, allocbench, redis, tmp_path, monkeypatch):
    deep = tmp_path / ("longer-than-a-socket-path-may-be" * 4)
    deep.mkdir()
    monkeypatch.setenv("TMPDIR", str(deep))
    run("-b", "redis", "--size", "short", allocator="freeguard")
    rows = {(row["allocator"], row["metric"]): row for row in allocbench.rows("out")}
    assert float(rows["freeguard", "score"]["value"]) > 0
    assert float(rows["freeguard", "memory"]["value"]) > 1
    logs = "".join(path.read_text() for path in (tmp_path / "out").rglob("*.log"))
    assert "port=0" in logs
    assert "port=6379" not in logs


def test_a_redis_score_without_the_work_is_refused(run, allocbench, redis):
    (redis / "redis-benchmark").unlink()
    claim = "20000 requests completed, 99999.00 requests per second"
    write(redis / "redis-benchmark", f"#!/bin/sh\necho '{claim}'\n")
    (redis / "redis-benchmark").chmod(0o755)
    run("-b", "redis", "--size", "short", status=1)
    assert {row["status"] for row in allocbench.rows("out")} == {"wrong-output"}


def test_a_redis_that_dies_is_a_failed_run(run, allocbench, redis, install):
    (redis / "redis-server").unlink()
    install(redis / "redis-server")
    _, report = run("-b", "redis", status=1)
    assert "ended before it answered" in report


BUILT = ["cfrac", *(pytest.param(name, marks=pytest.mark.full) for name in PROGRAMS[1:-2])]


@pytest.mark.system
@pytest.mark.skipif(not os.environ.get("MIMALLOC_BENCH_DIR"), reason="needs MIMALLOC_BENCH_DIR")
@pytest.mark.parametrize("name", BUILT)
def test_real_tree(allocbench, name):
    allocbench(*SUITE, "--size", "short", "-b", name, "-a", "freeguard")
    scored = "score" in manifest.find("mimalloc-bench").benchmarks[name]
    wanted = ("freeguard", name, "score" if scored else "time")
    rows = [
        r for r in allocbench.rows("out") if (r["allocator"], r["benchmark"], r["metric"]) == wanted
    ]
    assert rows
    assert all(float(row["ratio"]) > 0 for row in rows)
