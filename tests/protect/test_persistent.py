"""`defeated`, on allocators whose truth is known."""

from collections import defaultdict

import pytest

from allocbench.measure.protect import catalogue
from allocbench.model.protect import Part

ATTACKERS = {n: case for n, case in catalogue.cases().items() if case.part is Part.PERSISTENT}


def attackers_of(*classes):
    return [name for name, case in ATTACKERS.items() if case.group in classes]


def defeated(rows):
    """Each allocator's figures, over all the attackers and sizes."""
    found = defaultdict(set)
    for row in rows:
        assert (row["invalid"], row["crashed"]) == ("0", "0") or row["allocator"] == "glibc"
        found[row["allocator"]].add(float(row["defeated"]))
    del found["glibc"]
    return found


def test_every_bug_class_has_an_attacker():
    classes = {case.group for case in catalogue.cases().values() if case.part is Part.PROBES}
    assert {case.group for case in ATTACKERS.values()} == classes


@pytest.mark.parametrize(
    ("depths", "sizes"),
    [
        ((1, 2, 3, 64), "40"),
        pytest.param(range(1, 65), "16,1000,50000", marks=pytest.mark.full),
    ],
)
def test_only_never_reusing_defeats_a_write_after_free(protect, mock, depths, sizes):
    delays = {f"fifo{depth}": {"TINY_QUEUE": depth} for depth in depths}
    delays["random"] = {"TINY_QUEUE": 64, "TINY_SHUFFLES": 1}
    delays["bytes"] = {"TINY_QUEUE_BYTES": 16 << 20}
    allocators = [mock(label, "tiny", **env) for label, env in delays.items()]
    allocators.append(mock("never", "tiny", TINY_NEVER_REUSES=1))
    rows = protect(allocators, attackers_of("write after free"), f"--sizes={sizes}", "--trials=3")
    assert defeated(rows) == {"never": {1}} | {label: {0} for label in delays}
    assert {row["stop_rate"] for row in rows if row["allocator"] == "never"} == {"0.0"}


@pytest.mark.system
def test_padding_absorbs_one_overflow_but_defeats_no_attacker(protect, mock):
    names = attackers_of("overflow", "copy overflow", "underflow", "over-read", "zero-size access")
    padded = mock("padded", "tiny", TINY_PADDING=256)
    rows = protect([padded], ["overflow_few_bytes", *names], "--sizes=40", "--trials=3")
    (single,) = (r for r in rows if (r["part"], r["allocator"]) == ("probes", "padded"))
    assert (single["rate"], single["defeated"]) == ("1.0", "")
    assert defeated(row for row in rows if row["part"] == "persistent") == {"padded": {0}}
    headline = protect.stdout.partition("attackers defeated / single bugs stopped")[2]
    assert "overflow 0% / 0%" in " ".join(headline.split())
    assert (protect.folder / "defeated.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.system
def test_wiping_defeats_a_search_for_old_secrets(protect, mock):
    allocators = [mock("wipes", "tiny", TINY_WIPES=1), mock("delays", "tiny", TINY_QUEUE=2000)]
    names = [*attackers_of("stale data"), "persistent_read_freed_secret"]
    rows = protect(allocators, names, "--sizes=40", "--trials=2")
    assert defeated(rows) == {"wipes": {1}, "delays": {0}}


@pytest.mark.system
def test_the_budget_decides_which_quarantines_are_outlasted(protect, mock, allocbench):
    deep, name = mock("deep", "tiny", TINY_QUEUE=5000), "persistent_write_after_free_informed"
    folders = []
    for budget, expected in ((2000, 1), (20_000, 0)):
        rows = protect([deep], [name], "--sizes=40", "--trials=2", f"--attack-budget={budget}")
        assert (defeated(rows), rows[0]["budget"]) == ({"deep": {expected}}, str(budget))
        assert f"after {budget:,} allocations" in protect.stdout
        folders.append(protect.folder)
    assert "attack budget was 2000 and is 20000" in allocbench.refuses("compare", *folders)


@pytest.mark.system
def test_running_out_of_memory_is_not_outlasting_the_attacker(protect, mock):
    allocator = mock("short", "tiny", TINY_NEVER_REUSES=1, TINY_CALLS=5000)
    rows = protect([allocator], ["persistent_write_after_free_blind"], "--sizes=40", status=1)
    assert (rows[-1]["status"], rows[-1]["defeated"]) == ("false-alarm", "")
    assert "out of memory before the attacker's budget was spent" in protect.stdout


@pytest.mark.system
def test_the_default_budget_outlasts_ramparts_quarantines(protect):
    names = ["persistent_write_after_free_informed", "persistent_double_free_informed"]
    rows = protect(["rampart"], names, "--sizes=16,50000", "--trials=3")
    assert defeated(rows) == {"rampart": {0}}


@pytest.mark.full
def test_every_attacker_can_win(protect, mock):
    allocators = [
        mock("tags", "naive"),
        mock("list", "naive", NAIVE_CACHE="plain"),
        mock("masked", "naive", NAIVE_CACHE="masked"),
    ]
    rows = protect(allocators, ["persistent"], "--sizes=64", "--trials=3")
    assert {row["probe"] for row in rows if row["missed"] != "0"} == set(ATTACKERS)
