"""AArch64 under qemu-user, at each page size that its kernels use."""

import json

import pytest

from allocbench.base import host

pytestmark = pytest.mark.skipif(host.arch() != "x86_64", reason="emulates AArch64 on x86-64")
PAGES = pytest.mark.parametrize(
    "kib", [*(pytest.param(kib, marks=pytest.mark.full) for kib in (4, 16)), 64]
)
SHORT = ("size_max", "page_alignment", "blocks_are_disjoint", "huge_alignment", "new_and_delete")


@pytest.fixture(autouse=True)
def toolchain(require):
    require("qemu-aarch64-static", "qemu-user-static")
    require("aarch64-linux-gnu-g++", "g++-aarch64-linux-gnu")


def emulated(kib):
    return ("--arch", "aarch64", "--page-size", f"{kib}K", "--out", "out")


@PAGES
def test_short_check(allocbench, out, kib):
    done = allocbench("check", *emulated(kib), *(f"-b{case}" for case in SHORT))
    assert f"emulated with {kib} KiB pages" in done.stdout
    assert out.header["provenance"]["emulator"]["page_size"] == kib * 1024
    assert {row["verdict"] for row in allocbench.rows("out")} == {"pass"}


@pytest.mark.full
def test_whole_check(allocbench):
    allocbench("check", *emulated(64), "--timeout", 600)
    assert [row["verdict"] for row in allocbench.rows("out")].count("pass") >= 4 * 40


@PAGES
def test_short_protect(allocbench, kib):
    allocbench("protect", *emulated(kib), "-b", "double_free", "--trials", 2)
    rows = [row for row in allocbench.rows("out") if row["allocator"] != "glibc"]
    assert {(row["detected"], row["emulated"]) for row in rows} == {("2", "True")}


@pytest.mark.parametrize(("failing", "verdict"), [("glibc", "skipped"), ("example", "fail")])
def test_only_glibc_failing_too_excuses_a_case(allocbench, out, failing, verdict):
    allocbench("check", *emulated(4), "-a", "example", "-b", "size_max")
    fails = {"status": "fail", "verdict": "fail"}
    edited = [s | fails if s["allocator"] in (failing, "example") else s for s in out.samples]
    (out.folder / "samples.jsonl").write_text("".join(json.dumps(s) + "\n" for s in edited))
    assert allocbench.rows("out")[-1]["verdict"] == verdict
    named = "Skipped size_max: the emulator cannot run it" in allocbench("report", "out").stdout
    assert named == (verdict == "skipped")


@pytest.mark.full
def test_quick_gives_ratios_only_when_asked(allocbench, out):
    allocbench("run", *emulated(16), "-a", "s2malloc", "--size", "test", "--repeat", 1)
    out.assert_complete()
    assert "×" not in allocbench("report", "out").stdout
    asked = allocbench("report", "out", "--emulated-ratios").stdout
    assert "×" in asked
    assert "emulated, so not a measure of cost" in asked


def test_a_native_page_size_cannot_be_chosen(allocbench):
    assert "emulated --arch" in allocbench.refuses("check", "-aglibc", "--page-size", "64K")
