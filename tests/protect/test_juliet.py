"""`protect -b juliet`, on a stand-in tree that has Juliet's layout and none of its code."""

import json
import os
import re
import shutil
import subprocess

import pytest

from allocbench import papers

HEAD = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib"))
# Each case's body. BAD is 1 in the bad program and 0 in its twin.
CASES = {
    "CWE122_Overflow__heap_01": "p[49 + BAD] = 0; free(p);",
    "CWE122_Overflow__stack_01": "char own[64]; p = own; p[63 + BAD] = 0;",
    "CWE122_Overflow__listen_socket_01": 'fclose(fopen(getenv("WITNESS"), "w")); p[50] = 0;',
    "CWE415_Double_Free__plain_01": "free(p); if (BAD) free(p);",
    "CWE415_Double_Free__plain_12": "free(p); if (BAD && rand() % 2 && rand() % 2) free(p);",
    # glibc misses this one, as its check relies on the freed block's second word.
    "CWE415_Double_Free__scribbled_01": "free(p); if (BAD) { p[8] ^= 1; free(p); }",
    "CWE416_Use_After_Free__read_01": "if (BAD) free(p); putchar(p[20] & 1);",
    "CWE761_Inside__char_file_01": "free(p + BAD);",
}
# This one commits its bug under valgrind alone, so every allocator seems to miss it.
SHY = 'if (BAD && !getenv("ALLOCBENCH_JOURNAL")) free(p); putchar(p[20] & 1);'


def build(root, cases, compiler=("cc", "-xc")):
    for name, body in cases.items():
        for kind in ("bad", "good"):
            folder = root / "bin" / name[:6] / kind
            folder.mkdir(parents=True, exist_ok=True)
            main = f"int main(void) {{ char *p = (char *)calloc(50, 1); {body} return 0; }}"
            source = HEAD + main
            command = [*compiler, "-w", "-fno-builtin", "-fno-stack-protector", "-"]
            command += [f"-DBAD={int(kind == 'bad')}", "-o", folder / f"{name}-{kind}"]
            subprocess.run(command, input=source, text=True, check=True)
    return root


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return build(tmp_path_factory.mktemp("juliet") / "a tree é", CASES)


@pytest.fixture
def valgrind_calls(require, tmp_path, monkeypatch):
    """Puts a script in front of valgrind, and gives a function that counts its calls."""
    script, calls = tmp_path / "tools/valgrind", tmp_path / "calls"
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\necho >> "{calls}"\nexec "{require("valgrind")}" "$@"\n')
    script.chmod(0o755)
    calls.touch()
    monkeypatch.setenv("PATH", f"{script.parent}:{os.environ['PATH']}")
    return lambda: len(calls.read_text())


def words(text):
    return " ".join(text.split())


def test_confirmed_cases_are_counted_by_functional_variant(
    allocbench, protect, tree, valgrind_calls, tmp_path, monkeypatch
):
    monkeypatch.setenv("WITNESS", str(tmp_path / "ran"))
    rows = protect(["dangzero"], ["juliet"], "--suite-dir", tree, "--trials=3")
    outcomes = {
        (row["probe"].partition("__")[2], row["allocator"]): next(
            name for name in ("detected", "faulted", "missed") if row[name] == "3"
        )
        for row in rows
    }
    assert outcomes == {
        (case, label): outcome
        for case, own in {
            "heap_01": ("missed", "missed"),
            "plain_01": ("detected", "detected"),
            "plain_12": ("detected", "detected"),
            "scribbled_01": ("missed", "faulted"),
            "read_01": ("missed", "faulted"),
        }.items()
        for label, outcome in zip(("glibc", "dangzero"), own, strict=True)
    }
    assert all(row["probe"].startswith(row["bug_class"] + "_") for row in rows)
    shown = words(protect.stdout)
    assert "CWE415 double free 2 3 50% 100%" in shown
    assert "all 4 5 25% 75%" in shown
    assert "Not counted: 1 Juliet case in which valgrind" in shown
    assert "not run: 1 that use a socket." in shown
    assert not (tmp_path / "ran").exists()

    beside = allocbench("report", protect.folder, "--table=tradeoff", "--format=md").stdout
    assert "Juliet stopped" in beside
    shares = re.findall(r"^\| (\w+) .* (\d+)% \(5 cases\)", beside, re.M)
    assert dict(shares) == {"glibc": "25", "dangzero": "75"}

    calls = valgrind_calls()
    assert len(protect(["glibc"], ["CWE122"], "--suite-dir", tree, "--trials=1")) == 1
    assert valgrind_calls() == calls


@pytest.mark.full
def test_a_changed_program_is_judged_again(protect, valgrind_calls, tmp_path):
    for index, counted in ((49, 1), (9, 0)):
        # The path in the program keeps a cache that is shared between test runs from knowing it.
        body = f'puts("{tmp_path}"); p[{index} + BAD] = 0;'
        tree = build(tmp_path / "tree", {"CWE122_Overflow__heap_01": body})
        assert len(protect(["glibc"], ["juliet"], "--suite-dir", tree)) == counted
    assert valgrind_calls() == 2


@pytest.mark.full
def test_an_alarm_in_the_good_twin_earns_nothing(protect, require, mock, tmp_path):
    require("valgrind")
    body = "p = malloc(2000); free(p); if (BAD) free(p);"
    tree = build(tmp_path / "tree", {"CWE415_Double_Free__large_01": body})
    jumpy = mock("jumpy", "moody", MOOD="abort on big frees")
    rows = protect([jumpy], ["juliet"], "--suite-dir", tree, status=1)
    assert [(r["status"], r["stop_rate"]) for r in rows] == [("ok", "1.0"), ("false-alarm", "")]


@pytest.mark.full
def test_a_valgrind_that_fails_confirms_and_clears_nothing(allocbench, tmp_path):
    tree = build(tmp_path / "tree", {"CWE122_Overflow__x_01": f'puts("{tmp_path}");'})
    (tmp_path / "tools").mkdir()
    shutil.copy(shutil.which("false"), tmp_path / "tools/valgrind")
    env = {"PATH": f"{tmp_path / 'tools'}:{os.environ['PATH']}"}
    done = allocbench("protect", "-aglibc", "-bjuliet", "--suite-dir", tree, env=env, status=2)
    assert "valgrind could not run" in done.stderr


def test_bad_usage(allocbench, tree, tmp_path):
    assert "-b juliet needs a tree" in allocbench.refuses("protect", "-bjuliet")
    assert "holds no Juliet cases" in allocbench.refuses("protect", "-bjuliet", "--suite-dir=.")
    # A test without a marker has no valgrind on its path.
    assert "apt install valgrind" in allocbench.refuses("protect", "-bjuliet", "--suite-dir", tree)


@pytest.mark.full
@pytest.mark.parametrize(
    ("more", "verdict"),
    [
        ({}, "The claim holds for our re-implementation: it stopped all 4 cases"),
        (
            {"CWE416_Use_After_Free__shy_01": SHY},
            "does not hold for our re-implementation. In 1 of 5",
        ),
    ],
    ids=["confirmed", "refuted"],
)
def test_dangzeros_claim(allocbench, require, tmp_path, more, verdict):
    require("valgrind")
    tree, out = build(tmp_path / "tree", CASES | more), tmp_path / "out"
    allocbench("reproduce", "dangzero", "--only=juliet", "--suite-dir", tree, "--out", out)
    sheet = papers.load("dangzero", out)["section 6.1"]
    assert verdict in sheet.remarks[0]
    glibc = [
        [cell.text for cell in row[3:]] for row in sheet.tables[-1].rows if row[1].text == "glibc"
    ]
    assert glibc[0] == ["3", "2", "0"]

    # Only results that were stored without the papers' presets carry the warning about that.
    assert "without the presets" not in " ".join(sheet.remarks)
    header = out / "juliet" / "run.json"
    stored = json.loads(header.read_text())
    for allocator in stored["plan"]["allocators"]:
        allocator["env"].pop("DANGZERO_PRESET", None)
    header.write_text(json.dumps(stored))
    assert "without the presets" in " ".join(papers.load("dangzero", out)["section 6.1"].remarks)


def test_being_observed_does_not_switch_off_the_checks_on_delete(protect, require, tmp_path):
    require("valgrind")
    cases = {
        "CWE762_Mismatch__size_01": "if (BAD) delete p; else free(p);",
        "CWE762_Mismatch__array_01": "if (BAD) delete[] p; else free(p);",
    }
    tree = build(tmp_path / "tree", cases, (require("c++"), "-xc++"))
    allocators = ["rampart", "strict=rampart:preset=strict"]
    rows = protect(allocators, ["juliet"], "--suite-dir", tree, "--trials=1")
    stopped = {
        (r["allocator"], r["probe"].partition("__")[2]) for r in rows if r["detected"] == "1"
    }
    assert stopped == {("rampart", "size_01"), ("strict", "size_01"), ("strict", "array_01")}
