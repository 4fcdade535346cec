"""A user's own suite.toml."""

import pytest

from allocbench import UserError
from allocbench.base import host
from allocbench.execute.launcher import Usage
from allocbench.execute.proof import Proof
from allocbench.execute.workbench import Result
from allocbench.measure.cost import outputs
from allocbench.measure.cost.suites import manifest
from allocbench.measure.cost.suites.selecting import adapt
from allocbench.measure.cost.suites.selection import SuiteRequest
from allocbench.model.cost import Metric, Output

SUITE = r"""
[sizes]
small = { n = 3 }

[benchmarks.piped]
setup = ["sh", "-c", "seq {n} > numbers"]
commands = ["sort -r -o sorted", ["sh", "-c", "sleep 0.1"], "sleep 0.1"]
stdin = "numbers"
outputs = [{ source = "sort*" }]

[benchmarks.scored]
command = "echo {threads} threads: 1,{rate} ops in {unit}"
params = { rate = [500, 250], unit = "é" }
score = { pattern = '([\d,]+) ops', unit = "ops/s", better = "higher" }
metrics.workers = { pattern = '(\d+) threads' }

[benchmarks.silent]
command = "true"
outputs = [{ source = "result.txt" }]

[benchmarks.absent]
command = "no-such-program"
package = "no-such-package"
"""


def test_a_manifest_as_people_save_it(allocbench, tmp_path):
    path = tmp_path / "my süite" / "mine.toml"
    path.parent.mkdir()
    path.write_text(SUITE, encoding="utf-8-sig", newline="\r\n")
    flags = ("-a", "again=glibc", "--threads", "1,2", "--repeat", 1, "--out", "out")
    done = allocbench("run", "--suite", path, *flags, status=1)
    assert "Skipped absent: no-such-program was not found; install the package" in done.stdout
    rows = {
        (row["benchmark"], row["threads"], row["params"], row["metric"]): row
        for row in allocbench.rows("out")
        if row["allocator"] == "again"
    }
    assert float(rows["piped", "1", "", "time"]["value"]) >= 0.2
    assert ("piped", "2", "", "time") not in rows
    assert float(rows["scored", "2", "rate=250,unit=é", "score"]["value"]) == 1250
    assert float(rows["scored", "2", "rate=500,unit=é", "workers"]["value"]) == 2
    assert rows["silent", "1", "", "time"]["status"] == "no-output"
    assert float(rows["geomean", "2", "", "time"]["ratio"]) > 0


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('comand = "true"', "benchmarks.b.comand: unknown key; did you mean 'command'"),
        ("", "benchmarks.b.command: must be"),
        ('command = "a | b"', "needs a shell"),
        ('command = "echo {thread}"', "did you mean 'threads'"),
        ('command = "{program}"', "unknown placeholder {program}"),
        ('command = "true"\ntimeout = "1"', "timeout: must be a number above 0"),
        ('command = "true"\nsources = ["gone.c"]', "gone.c does not exist"),
        ('command = "true"\nscore = { pattern = "(", better = "lower" }', "not a regular"),
        ('command = "true"\nscore = { pattern = "x", better = "hihger" }', "mean 'higher'"),
        ('command = "true"\noutputs = [{ sorce = "x" }]', "outputs[0].sorce"),
        ("command = true true", "line 2"),
    ],
)
def test_a_mistake_gets_the_file_and_the_key(tmp_path, body, words):
    path = tmp_path / "suite.toml"
    path.write_text(f"[benchmarks.b]\n{body}\n")
    request = SuiteRequest(["b"], None, [1], None, host.arch())
    with pytest.raises(UserError) as refusal:
        adapt(manifest.read(path), request)
    assert str(refusal.value).startswith(f"{path}: ")
    assert words in str(refusal.value)


@pytest.fixture
def printed(tmp_path):
    def result(text):
        (tmp_path / "stdout").write_text(text)
        return [Result(Usage(), Proof(), tmp_path)]

    return result


@pytest.mark.parametrize(
    ("rule", "alike", "different"),
    [
        ({"sort": True}, "b 2\na 1\n", "b 1\na 2\n"),
        ({"keep": "^a"}, "a 1\nb 9\n", "a 9\nb 2\n"),
        ({"drop": "^a"}, "a 9\nb 2\n", "a 1\nb 9\n"),
        ({"before": "b"}, "a 1\nb 9\n", "a 9\nb 2\n"),
        ({}, "a allocbench: x: note: hello\n1\nb 2\n", "a 1\nb 2"),
    ],
)
def test_output_rules(printed, tmp_path, rule, alike, different):
    first, second, third = (
        outputs.digest([Output(**rule)], printed(text), tmp_path)
        for text in ("a 1\nb 2\n", alike, different)
    )
    assert first == second != third


@pytest.mark.parametrize("text", ["nothing", "score 0", "score nan", "score 1,5"])
def test_an_unusable_score_fails_the_sample(printed, text):
    with pytest.raises(outputs.Failed):
        outputs.figures({"score": Metric("", "higher", r"score (\S+)")}, printed(text))
