"""Credit goes to an allocator only for what it stops on purpose."""

import pytest

from allocbench.measure.trials import outcomes
from allocbench.measure.trials.running import Trial
from allocbench.model.trials import Outcome

SMALL = ("--sizes=40", "--trials=3")
ALARM = "allocbench: some: double free at 0x10\n"


def outcome(row):
    (found,) = [name for name in Outcome if row[name] == row["trials"]]
    return found


def by_allocator(rows):
    return {row["allocator"]: row for row in rows}


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"finished": True}, "harmless"),
        ({"finished": True, "missed": True}, "missed"),
        ({"reached": False, "in_call": True, "signal": 6}, "invalid"),
        ({"accessing": True, "signal": 11}, "faulted"),
        ({"accessing": True, "signal": 6, "stderr": ALARM}, "faulted"),
        ({"accessing": True, "signal": 11, "missed": True}, "missed"),
        ({"accessing": True, "signal": 6}, "crashed"),
        ({"accessing": True, "through_libc": True, "signal": 11}, "faulted"),
        ({"accessing": True, "through_libc": True, "signal": 4}, "detected"),
        ({"accessing": True, "through_libc": True, "signal": 6, "stderr": ALARM}, "detected"),
        ({"in_call": True, "signal": 6}, "detected"),
        ({"in_call": True, "signal": 4}, "detected"),
        ({"in_call": True, "exit_status": 1}, "detected"),
        ({"finished": True, "signal": 6, "stderr": ALARM}, "detected"),
        ({"in_call": True, "signal": 11}, "crashed"),
        ({"in_call": True, "signal": 9}, "crashed"),
        ({"in_call": True, "exit_status": 71, "stderr": "allocbench: a: error: full"}, "crashed"),
        ({"signal": 6}, "crashed"),
        ({"signal": 11}, "crashed"),
        ({"in_call": True, "signal": 9, "capped": "time", "stderr": ALARM}, "crashed"),
    ],
)
def test_rules(facts, expected):
    status = {"exit_status": None} if "signal" in facts else {}
    assert outcomes.judge(Trial(**{"reached": True} | status | facts)).outcome == expected


def test_each_way_of_ending_on_a_real_process(protect, mock):
    moods = {"abort": "detected", "exit": "detected", "ignore": "missed"}
    moods |= {"segfault": "crashed", "hang": "crashed", "hog": "crashed"}
    allocators = [mock(mood, "moody", MOOD=mood) for mood in moods]
    flags = ("--sizes=40", "--trials=1", "--timeout=4", "--trial-memory=64")
    rows = by_allocator(protect(allocators, ["double_free"], *flags))
    assert {mood: outcome(rows[mood]) for mood in moods} == moods
    assert [rows[mood]["rate"] for mood in ("abort", "segfault")] == ["1.0", "0.0"]
    stored = (protect.folder / "samples.jsonl").read_text()
    assert "killed at the cap on time" in stored
    assert "killed at the cap on memory" in stored
    assert not list(protect.folder.parent.rglob("core*"))


@pytest.mark.parametrize("mood", ["abort at start", "abort on every free", "hang at start"])
@pytest.mark.system
def test_allocator_that_cannot_run_a_correct_program_gets_no_credit(protect, mock, mood):
    probes = ["double-free", "game_s1", "layout"]
    rows = protect([mock("bad", "moody", MOOD=mood)], probes, *SMALL, "--timeout=3", status=1)
    own = [row for row in rows if row["allocator"] == "bad"]
    assert len(own) == 9
    for row in own:
        assert (outcome(row), row["rate"], row["stop_rate"]) == ("invalid", "", "")
    assert "bad gets no credit" in protect.stdout
    assert {row["status"] for row in rows if row["allocator"] == "glibc"} == {"ok"}


def test_false_alarm_voids_only_the_sizes_where_it_happens(protect, mock):
    allocator = mock("jumpy", "moody", MOOD="abort on big frees")
    rows = protect([allocator], ["delete_as_larger"], "--sizes=40,4096", "--trials=3", status=1)
    found = {row["size"]: (outcome(row), row["status"]) for row in rows[1::2]}
    assert found == {"40": ("detected", "ok"), "4096": ("invalid", "false-alarm")}
    assert "50% /  50% partly invalid" in protect.stdout


def test_library_without_malloc_is_not_given_glibcs_results(protect, compile_c, tmp_path):
    (tmp_path / "empty.c").write_text("int nothing;\n")
    library = compile_c(tmp_path / "empty.c", "-shared", "-fPIC")
    row = by_allocator(protect([f"empty={library}"], ["double_free"], *SMALL, status=1))["empty"]
    assert (outcome(row), row["status"]) == ("invalid", "wrong-allocator")


def test_asynchronous_allocator_is_given_time_to_drain(protect, mock):
    allocator = mock("slow", "moody", MOOD="report later")
    row = by_allocator(protect([allocator], ["double_free"], *SMALL, "--drain=150"))["slow"]
    assert outcome(row) == "detected"


def test_alarm_after_a_miss_is_late_and_needs_its_declared_diagnostic(protect, mock):
    allocator = mock("tardy", "moody", MOOD="report at exit")
    for flags, late in (([], "0"), (["--diagnostic=^moody: found"], "3")):
        row = by_allocator(protect([allocator], ["double_free"], *SMALL, *flags))["tardy"]
        assert (outcome(row), row["late"]) == ("missed", late)


def test_a_report_counts_however_long_its_stack_is(protect):
    strict = ["strict=rampart:preset=strict"]
    rows = protect(strict, ["write_after_free_then_calloc"], "--sizes=40", "--trials=1")
    assert outcome(by_allocator(rows)["strict"]) == "detected"
    assert "write after free at" in (protect.folder / "samples.jsonl").read_text()
