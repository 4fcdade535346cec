"""A user's own suite.toml."""

import tracemalloc

import pytest

from allocbench import UserError
from allocbench.base import host
from allocbench.execute.launcher import Usage
from allocbench.execute.proof import Proof
from allocbench.execute.workbench import Result
from allocbench.measure.cost import outputs, scores
from allocbench.measure.cost.suites import manifest
from allocbench.measure.cost.suites.selecting import WorkloadOptions, adapt, select
from allocbench.measure.cost.suites.selection import SuiteRequest
from allocbench.model.cost import Metric, Output
from allocbench.model.samples import Failed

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
        ('command = "true"\noutputs = [{ source = "." }]', "source: give stdout"),
        ('command = "true"\noutputs = [{ source = "out**.txt" }]', "source: ** must be"),
        ("command = 'true'\noutputs = [{ keep = '(?u)\\w' }]", "keep: not a regular"),
        (
            "command = 'true'\nscore = { pattern = 'a{99999999999}', better = 'lower' }",
            "not a regular",
        ),
        ('command = ["echo", "a\\u0000"]', "benchmarks.b.command: it holds a NUL"),
        ('command = "true"\nenv = { "a\\u0000" = "b" }', "it holds a NUL"),
        ('command = "true"\nenv = { "a=b" = "c" }', "env.a=b: cannot be the name"),
        pytest.param(f"command = {'[' * 5000}{']' * 5000}", "nested too deeply", id="nested"),
        pytest.param(f"timeout = {'9' * 400}", "timeout: the number is too large", id="large"),
        pytest.param(f"timeout = {'9' * 5000}", "too many digits", id="larger"),
        ('command = "echo {scratch}"\nparams.scratch = [1, 2]', "fills in {scratch} itself"),
        ('command = "echo {threads}"\nparams.threads = ["many"]', "whole numbers"),
        pytest.param(
            'command = "true"\n' + "".join(f"params.p{n} = {list(range(10))}\n" for n in range(9)),
            "more than 100,000 cases",
            id="combinations",
        ),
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


@pytest.mark.parametrize(("flag", "counts"), [(None, [1, 8]), ([2], [2])])
def test_a_row_has_the_thread_count_that_its_command_got(tmp_path, flag, counts):
    path = tmp_path / "suite.toml"
    path.write_text('[benchmarks.b]\ncommand = "echo {threads}"\nparams = { threads = [1, 8] }')
    cases = select(WorkloadOptions((str(path),), threads=flag), host.arch()).cases
    got = [(case.threads, case.variables["threads"], case.params) for case in cases]
    assert got == [(count, str(count), {}) for count in counts]


def test_a_parameter_that_reaches_nothing_is_named(tmp_path):
    path = tmp_path / "suite.toml"
    path.write_text('[benchmarks.b]\ncommand = "true"\nparams = { depth = [1, 8] }')
    (note,) = select(WorkloadOptions((str(path),)), host.arch()).notes
    assert "uses {depth}" in note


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


def test_long_output_is_filtered_and_sorted_in_bounded_memory(printed, tmp_path):
    lines = [f"{number:0999}\n" for number in range(60_000)]
    results = [
        outputs.digest([Output(drop="7$", sort=True)], printed("".join(order)), tmp_path)
        for order in (lines, lines[::-1], lines[1:], lines[:7] + lines[8:])
    ]
    assert results[0] == results[1] == results[3] != results[2]
    tracemalloc.start()
    outputs.digest([Output(drop="7$")], [Result(Usage(), Proof(), tmp_path)], tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "stdout").stat().st_size / 4


def score(results, pattern):
    return scores.figures({"score": Metric("", "higher", pattern)}, results)["score"]


@pytest.mark.parametrize(
    ("text", "pattern", "value"),
    [
        ("1.2e+06 ops/s", r"([\d.]+) ops/s", 1.2e6),
        ("rate 1.2E6", r"rate ([\d.]+)", 1.2e6),
        ("1,234,567 ops/s", r"([\d.]+) ops/s", 1234567),
        ("1'234.5 ops/s", r"([\d.]+) ops/s", 1234.5),
        ("12.75 ops/s", r"(\d+) ops/s", 12.75),
        ("took .5 s", r"(\d+) s", 0.5),
        ("got 125 ops", r".*(\d+) ops", 125),
        ("Done...25 ops", r"(\d+) ops", 25),
        ("run-25 ops", r"(\d+) ops", 25),
        ("score 25.", r"score ([\d.]+)", 25),
        ("GET,100,200", r"GET,(\d+)", 100),
        ("GET,100,200", r",(\d+)$", 200),
    ],
)
def test_a_number_is_read_whole(printed, text, pattern, value):
    assert score(printed(text), pattern) == value
    assert scores.total(pattern, text) == value


@pytest.mark.parametrize("pattern", [r"score (\S+)", r"([\d.]+)$", r"([\d,.]+)$"])
@pytest.mark.parametrize("text", ["nothing", "0", "nan", "-5", "1,5", "0,125", "1.234,5", "1.2.3"])
def test_an_unusable_score_fails_the_sample(printed, text, pattern):
    with pytest.raises(Failed):
        score(printed(f"score {text}"), pattern)
