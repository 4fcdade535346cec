"""The PARSEC adapter, on a stand-in tree and, where PARSECDIR names one, on a real tree."""

import os
import shutil
import subprocess
import tarfile
import zlib

import pytest

from allocbench.base import host
from allocbench.measure.cost.suites import manifest
from allocbench.measure.cost.suites.selecting import adapt
from allocbench.measure.cost.suites.selection import SuiteRequest


@pytest.fixture
def tree(tmp_path):
    """add(name, ...) lays a benchmark out as PARSEC does, with `cp` standing in for its program."""
    root = tmp_path / "my {parsec}"
    suite = manifest.find("parsec")
    (tmp_path / "in.txt").write_text("data\n")

    def add(name, arguments="", inputs=("test",), config="gcc", info="CFLAGS: -O3", extra=""):
        package = root / "pkgs" / suite.benchmarks[name].data["group"] / name
        install = package / "inst" / f"any-linux.{config}"
        for folder in (install / "bin", package / "parsec", package / "inputs"):
            folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(shutil.which("cp"), install / "bin" / name)
        (install / "build-info").write_text(f"{info}\n")
        for size in suite.sizes:
            runconf = f'#!/bin/bash\nrun_exec="bin/{name}"\n{extra}\nrun_args="{arguments}" # x\n'
            (package / "parsec" / f"{size}.runconf").write_text(runconf)
        for size in inputs:
            with tarfile.open(package / "inputs" / f"input_{size}.tar", "w") as archive:
                archive.add(tmp_path / "in.txt", "in.txt")

    def select(size=None, threads=(1,)):
        request = SuiteRequest(list(suite.benchmarks), size, list(threads), root, host.arch())
        return adapt(suite, request)

    add.root, add.select = root, select
    return add


def test_the_largest_input_up_to_simlarge_is_the_default(tree):
    tree("dedup", inputs=("test", "simsmall", "native"))
    tree("swaptions", inputs=())
    tree("ferret", inputs=())
    selection = tree.select()
    sizes = {case.benchmark: case.size for case in selection.cases}
    assert sizes == {"dedup": "simsmall", "swaptions": "simlarge"}
    assert len(selection.skipped) == 11
    assert "no input" in selection.skipped["ferret"]
    assert "not built" in selection.skipped["x264"]
    assert "input_simdev.tar" in tree.select("simdev").skipped["dedup"]


def test_thread_counts_are_passed_and_their_limits_kept(tree):
    tree("swaptions", "-ns 3 -nt ${NTHREADS}")
    tree("fluidanimate")
    tree("freqmine", extra="export OMP_NUM_THREADS=${NTHREADS}")
    tree("dedup", config="gcc-serial")
    tree("canneal")
    selection = tree.select(threads=(1, 3, 4))
    assert {name for name in selection.skipped if "threads" in name} == {
        "swaptions at 4 threads",
        "fluidanimate at 3 threads",
        "dedup at 3 threads",
        "dedup at 4 threads",
    }
    cases = {(case.benchmark, case.threads): case for case in selection.cases}
    assert cases["swaptions", 3].steps[-1].argv[1:] == ["-ns", "3", "-nt", "3"]
    assert cases["freqmine", 4].env == {"OMP_NUM_THREADS": "4"}
    assert [cases["canneal", n].outputs[0].compare for n in (1, 3)] == [True, False]


def test_unfit_builds_are_named(tree):
    tree("swaptions", info="Environment modifications: version=tbb")
    tree("bodytrack", config="gcc-tbb")
    tree("bodytrack", config="gcc-pthreads")
    tree("dedup", info="CFLAGS: -O2 -g\nCXXFLAGS: -g")
    tree("vips", extra="touch ran")
    selection = tree.select()
    assert "TBB" in selection.skipped["swaptions"]
    assert "not a plain assignment" in selection.skipped["vips"]
    assert selection.cases[0].details.build == "any-linux.gcc-pthreads"
    assert [note.split(" (")[0] for note in selection.notes] == ["Unoptimised build of dedup"]


def test_a_run_checks_output_and_leaves_the_tree_alone(tree, allocbench):
    def listing():
        return {path: path.stat().st_mtime_ns for path in tree.root.rglob("*")}

    tree("blackscholes", "in.txt prices.txt")
    tree("ferret", "in.txt elsewhere.txt")
    before = listing()
    flags = ("-a", "example", "--repeat", 1, "--out", "out")
    allocbench("run", "--suite", "parsec", *flags, env={"PARSECDIR": str(tree.root)}, status=1)
    statuses = {(row["benchmark"], row["status"]) for row in allocbench.rows("out")}
    assert statuses == {("blackscholes", "ok"), ("ferret", "no-output"), ("geomean", "ok")}
    assert listing() == before


def test_a_missing_input_is_generated_and_labelled(tree, allocbench, tmp_path):
    tree("blackscholes", f"in_4K.txt {tmp_path}/read.txt", inputs=())
    tree("canneal", "in.txt out.txt", inputs=("simsmall",))
    flags = ("--suite", "parsec", "--suite-dir", tree.root, "--size", "simsmall")
    flags += ("-a", "again=glibc")
    assert "try --generate-inputs" in allocbench("run", *flags, "--dry-run").stdout
    flags += ("--generate-inputs", "--repeat", 1, "--out", "out")
    done = allocbench("run", *flags, status=1)  # cp writes none of the outputs that PARSEC would
    assert "blackscholes input=generated" in done.stdout
    params = {row["benchmark"]: row["params"] for row in allocbench.rows("out")}
    assert params == {"blackscholes": "input=generated", "canneal": ""}
    count, *options = (tmp_path / "read.txt").read_text().splitlines()
    assert int(count) == len(options) == 4096
    assert "needs --suite parsec" in allocbench.refuses("run", "--generate-inputs", "--dry-run")


def test_stand_ins_have_their_dimensions_and_never_vary(compile_c, tmp_path):
    generator = compile_c(manifest.find("parsec").folder / "generate.c")

    def generated(benchmark, count):
        paths = [tmp_path / name for name in "ab"]
        for path in paths:
            subprocess.run([generator, benchmark, str(count), path], check=True)
        assert paths[0].read_bytes() == paths[1].read_bytes()
        return paths[0].read_bytes()

    header, *elements = (line.split() for line in generated("canneal", 1000).splitlines())
    assert header == [b"1000", b"40", b"40"]
    names = {element[0] for element in elements}
    assert len(names) == 1000
    assert all(len(element) == 8 and names.issuperset(element[2:7]) for element in elements)
    archive = generated("dedup", 10)
    assert len(archive) == 10_000_000
    members = [member.strip(b"\0") for member in archive.split(bytes(8192))]
    assert 0.1 < 1 - len(set(members)) / len(members) < 0.4
    assert 0.3 < len(zlib.compress(archive)) / len(archive) < 0.9
    visits = [line.split() for line in generated("freqmine", 5000).splitlines()]
    assert len(visits) == 5000
    assert all(0 < len(pages) == len(set(pages)) for pages in visits)
    assert 7 < sum(map(len, visits)) / len(visits) < 9


@pytest.mark.system
@pytest.mark.skipif(not os.environ.get("PARSECDIR"), reason="PARSECDIR names no built tree")
def test_a_real_tree(allocbench, tmp_path):
    flags = ["--size", "simdev", "--threads", "2", "--repeat", "1", "--out", "out"]
    command = [*allocbench.command, "run", "--suite", "parsec", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "not compared" not in done.stdout
    rows = allocbench.rows("out")
    # Some builds of x264 crash under any allocator.
    sound = {r["benchmark"] for r in rows if r["allocator"] == "glibc" and r["status"] == "ok"}
    assert {row["benchmark"] for row in rows} - sound <= {"x264"}
    assert {row["status"] for row in rows if row["benchmark"] in sound} == {"ok"}
