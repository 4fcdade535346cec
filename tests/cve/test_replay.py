"""`cve replay` and `cve verify`, on shipped cases and on cases of the user's own."""

import codecs
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from allocbench.measure.cve import manifest

PROMISED = "case,kind,allocator,trials,detected,faulted,harmless,missed,crashed,invalid,rate,"
PROMISED += "ci_low,ci_high,stop_rate,stop_ci_low,stop_ci_high,host,arch,emulated"


def replay(allocbench, *arguments, out="out", **options):
    done = allocbench("cve", "replay", *arguments, "--seed=1", "--out", out, **options)
    return done.stdout, {(row["case"], row["allocator"]): row for row in allocbench.rows(out)}


@pytest.fixture
def own_case(tmp_path):
    """own_case(shipped id, any_name=(old, new)...) is an edited copy, in an awkward place."""

    def copy(name, **edits):
        folder = shutil.copytree(manifest.FOLDER / name, tmp_path / "my cases é" / "mine")
        for file in folder.iterdir():
            text = file.read_text()
            for old, new in edits.values():
                text = text.replace(old, new)
            file.write_text(text)
        return folder

    return copy


def test_models_and_their_report(allocbench):
    names = ("mruby-4001", "cve-2016-5772", "gzip-1.2.4")
    text, rows = replay(allocbench, *names, "-afreeguard", "-as2malloc:nearby=4", "--trials=10")
    assert set(PROMISED.split(",")) <= rows["gzip-1.2.4", "glibc"].keys()
    assert rows["mruby-4001", "glibc"]["missed"] == "10"
    assert rows["mruby-4001:repeated", "freeguard"]["missed"] == "10"
    assert rows["mruby-4001:repeated", "s2malloc:nearby=4"]["detected"] == "10"
    assert rows["gzip-1.2.4", "freeguard"]["harmless"] == "10"
    assert rows["CVE-2016-5772", "freeguard"]["detected"] == "10"
    assert "mean of 2 " in text, "generic models and variants stay out of the total"

    markdown = allocbench("report", "out", "--format=md").stdout
    for words in ("allocbench: freeguard: double free at", "prevention", "converted", "72–100"):
        assert words in markdown
    command = next(line for line in markdown.splitlines() if "cve replay mruby" in line)
    allocbench(*shlex.split(command)[1:], "--out", "again")
    for row in allocbench.rows("again"):
        assert row | {"run": ""} == rows[row["case"], row["allocator"]] | {"run": ""}


@pytest.mark.system
def test_a_total_counts_each_program_once_and_overflows_at_many_lengths(allocbench):
    names = ("CVE-2015-2787", "CVE-2015-6834", "CVE-2015-6835", "CVE-2017-5357")
    text, _ = replay(allocbench, *names, "-aglibc", "--trials=3")
    # glibc misses the three PHP cases, which are one program, and detects the fourth case.
    assert re.search(r"mean of 2 .* 50% / 50%", text)
    assert "counts once: CVE-2015-2787, CVE-2015-6834, CVE-2015-6835." in " ".join(text.split())

    text, rows = replay(allocbench, "gzip-1.2.4", "-afreeguard", "--trials=40", out="lengths")
    assert rows["gzip-1.2.4", "freeguard"]["harmless"] == "40", "the example fits in the padding"
    varied = rows["gzip-1.2.4:lengths", "freeguard"]
    assert int(varied["harmless"]) > 0 < int(varied["missed"])
    assert f"/ {float(varied['rate']):.0%}" in text.split("mean of 1")[1].splitlines()[0]


def test_a_fault_is_seen_after_the_program_has_closed_its_output(allocbench, require):
    require("micromamba")
    _, rows = replay(allocbench, "CVE-2021-21708", "-adangzero", "--trials=3")
    assert rows["CVE-2021-21708", "dangzero"]["faulted"] == "3"


def test_an_ending_that_the_case_does_not_explain_is_not_scored(allocbench, own_case, require):
    require("micromamba")
    command = '["{prefix}/bin/bzip2recover", "input.bz2"]'
    failing = '["sh", "-c", "case $0 in */bzip2-1.0.6-*) exit 3;; esac", "{prefix}"]'
    _, rows = replay(allocbench, own_case("CVE-2016-3189", command=(command, failing)), "-aglibc")
    assert rows["mine", "glibc"]["invalid"] == rows["mine", "glibc"]["trials"]
    markdown = allocbench("report", "out", "--format=md").stdout
    assert "exit status 3, which the case does not explain" in markdown


def test_real_cases_with_and_without_a_marker(allocbench, require):
    require("micromamba")
    names = ("gh-91153", "CVE-2016-3189", "CVE-2022-37434")
    guarded = "-aguarded=guarder:guard_percent=99"
    text, rows = replay(allocbench, *names, "-as2malloc", "-aguarder", guarded, "--trials=6")
    assert rows["gh-91153", "glibc"]["missed"] == "6"
    assert rows["gh-91153", "s2malloc"]["detected"] == "6"
    assert rows["gh-91153", "guarder"]["harmless"] == "6"
    # No marker: a quiet end is a miss, and following a zeroed pointer is a crash, not a trap.
    assert rows["CVE-2016-3189", "guarder"]["missed"] == "6"
    assert rows["CVE-2016-3189", "s2malloc"]["crashed"] == "6"
    # The copy ends in a fault either way. It counts only if no victim was reached before.
    assert rows["CVE-2022-37434", "glibc"]["missed"] == "6"
    assert int(rows["CVE-2022-37434", "guarded"]["faulted"]) > 0
    assert "PYTHONMALLOC=malloc" in text
    assert {row["kind"] for row in rows.values()} == {"real"}


@pytest.mark.full
def test_real_case_in_a_container(allocbench, require, docker):
    require("micromamba")
    flags = ("CVE-2022-37434", "-aguarder", *docker)
    allocbench("cve", "verify", *flags, "--out", "verified")
    assert {row["status"] for row in allocbench.rows("verified")} == {"ok"}
    _, rows = replay(allocbench, *flags, "--trials=3")
    assert rows["CVE-2022-37434", "glibc"]["missed"] == "3"


def test_release_that_cannot_be_installed_is_unavailable(allocbench, own_case, require):
    require("micromamba")
    folder = own_case("CVE-2016-3189", build=("bzip2=1.0.6=0", "bzip2=1.0.6=nosuchbuild"))
    text, rows = replay(allocbench, folder, "bc-1.06", "-aglibc", "--trials=2")
    assert (rows["mine", "glibc"]["status"], rows["mine", "glibc"]["rate"]) == ("unavailable", "")
    assert rows["bc-1.06", "glibc"]["missed"] == "2"
    assert "Unavailable: mine: micromamba could not install bzip2=1.0.6=nosuchbuild" in text


def test_without_a_conda_client_real_cases_are_unavailable(allocbench, tmp_path):
    folders = os.environ["PATH"].split(os.pathsep)
    clients = ("micromamba", "mamba", "conda")
    bare = [f for f in folders if not any(Path(f, client).exists() for client in clients)]
    env = {"PATH": os.pathsep.join(bare), "ALLOCBENCH_CACHE": str(tmp_path / "cache")}
    text, rows = replay(allocbench, "CVE-2015-8863", "-aglibc", env=env)
    assert rows["CVE-2015-8863", "glibc"]["status"] == "unavailable"
    assert "needs micromamba" in text


def test_dry_run_installs_nothing(allocbench, tmp_path):
    done = allocbench("cve", "replay", "--dry-run", env={"ALLOCBENCH_CACHE": str(tmp_path / "c")})
    assert "gh-91153" in done.stdout
    assert not (tmp_path / "c" / "releases").exists()


def test_own_case_saved_on_windows(allocbench, own_case):
    folder = own_case("bc-1.06", software=('"bc"', '"<b>c | d"'))
    file = folder / "case.toml"
    file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    _, rows = replay(allocbench, folder, "-aglibc", "--trials=2")
    assert rows["mine", "glibc"]["missed"] == "2"
    assert r"&lt;b&gt;c \| d" in allocbench("report", "out", "--format=md").stdout


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (('function = "more_arrays"', 'function = "other"'), "in other, but found"),
        (("write out of bounds", "read after free"), "expected read after free"),
        (("trial.buggy ?", "false ?"), "valgrind found no error"),
        (("trial.buggy ?", "true ?"), "the fixed code has a write out of"),
        (("VARIABLES = 96", "VARIABLES = 65"), "expected a crash under glibc"),
    ],
)
def test_each_check_of_verify_can_fail(allocbench, own_case, require, edit, complaint):
    require("valgrind")
    done = allocbench("cve", "verify", own_case("bc-1.06", edit=edit), "-aglibc", status=1)
    assert complaint in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("name", "edit", "complaint"),
    [
        ("bc-1.06", ("software", "sofware"), "sofware: unknown key; did you mean 'software'"),
        ("bc-1.06", ('"overflow"', '"overflw"'), "did you mean 'overflow'"),
        ("CVE-2016-3189", ("bzip2=1.0.6=0", "bzip2"), "name=version=build"),
        ("CVE-2016-3189", ("{prefix}", "{prefx}"), "did you mean 'prefix'"),
        ("CVE-2016-3189", ("425a6839", "425a683"), "hexadecimal"),
        ("CVE-2016-3189", ('"input.bz2" =', '"../x" ='), "plain file name"),
    ],
)
def test_bad_manifest(allocbench, own_case, name, edit, complaint):
    message = allocbench.refuses("cve", "replay", own_case(name, edit=edit))
    assert "case.toml" in message
    assert complaint in message


def test_unknown_case_and_listing(allocbench):
    assert "did you mean 'gh-91153'" in allocbench.refuses("cve", "replay", "gh-91135")
    listed = json.loads(allocbench("list", "cves", "--json").stdout)
    assert [item["name"] for item in listed] == list(manifest.shipped())
