"""Whose work a sample was, and how a difference in time is split."""

from types import SimpleNamespace

import pytest

from allocbench.measure.cost.breakdown import ALL_KERNEL, Breakdown, Shares
from allocbench.measure.cost.instruments import stacks
from allocbench.model.cost import ALLOCATOR_FRAME, Spent, Stacks
from allocbench.render import flames
from allocbench.stats.interval import Interval

FRAMES = {
    "k": "ffffffff81000cb2 fault ([kernel.kallsyms])",
    "c": "1000 memset (/lib/libc.so.6)",
    "m": "9000 [unknown] (/lib/libc.so.6)",
    "a": "1200 malloc (/my (own) idées/libmine.so)",
    "n": "1300 operator new (/lib/libstdc++.so.6)",
    "p": "1100 f(int) (/bin/app)",
}


def tallied(letters, files=("libmine.so",), span=None):
    tally = stacks.Tally(files, span)
    for frames in stacks.read(["app \n", *(f"\t  {FRAMES[each]}\n" for each in letters), "\n"]):
        tally.add(frames)
    return tally.stacks()


@pytest.mark.parametrize(
    ("letters", "spent"),
    [
        ("ap", Spent.ALLOCATOR),
        ("acp", Spent.ALLOCATOR),
        ("np", Spent.ALLOCATOR),
        ("cap", Spent.LIBC),
        ("kcap", Spent.KERNEL),
        ("kcp", Spent.PROGRAM_KERNEL),
        ("cp", Spent.PROGRAM),
        ("cpa", Spent.PROGRAM),
    ],
)
def test_work_belongs_to_the_first_caller_outside_libc_and_the_kernel(letters, spent):
    assert tallied(letters).parts == {spent: 1}


@pytest.mark.parametrize("symbol", ["free", "cfree", "cfree@GLIBC_2.2.5", "__libc_free"])
def test_free_has_one_name_whichever_alias_perf_picked(symbol):
    assert stacks.Frame(0, symbol, "libc.so.6").name == "free"


def test_glibcs_malloc_is_told_from_the_rest_of_libc():
    found = tallied("cmp", ["libc.so.6"], range(0x8000, 0xA000))
    assert found.parts == {Spent.LIBC: 1}
    assert found.paths == {f"f(int);{ALLOCATOR_FRAME};[libc.so.6];memset": 1}


def shares(kernel_share=0.0, paths=None, **parts):
    timed = [SimpleNamespace(kernel_share=kernel_share, metrics={"cpu": 10})]
    return Shares(Stacks({Spent(k): n for k, n in parts.items()}, [], paths or {}), timed)


def test_the_parts_add_up_to_the_timed_difference():
    own = shares(allocator=400, allocator_libc=100, program=400, program_kernel=100)
    base = shares(allocator=200, program=700, program_kernel=100)
    found = Breakdown(own, base, Interval(2, 1.9, 2.1)).parts()
    expected = dict(zip(Spent, (0.6, 0.2, 0, 0.1, 0.1), strict=True))
    assert {part: each.value for part, each in found.items()} == pytest.approx(expected)
    assert not found[Spent.LIBC].holds(0)
    assert found[Spent.KERNEL].holds(0)


def test_a_hidden_kernel_is_not_blamed_on_the_others():
    own, base = shares(0.5, allocator=100, program=900), shares(allocator=100, program=900)
    found = Breakdown(own, base, Interval(2)).parts()
    assert {part: each.value for part, each in found.items()} == pytest.approx(
        {Spent.ALLOCATOR: 0, Spent.LIBC: 0, Spent.PROGRAM: 0, ALL_KERNEL: 1}
    )


def test_a_flame_graph_compares_allocators_where_they_are_entered():
    own = shares(paths={"main": 25, f"main;{ALLOCATOR_FRAME};mine": 75}, program=100)
    base = shares(paths={"main": 50, f"main;{ALLOCATOR_FRAME};theirs": 50}, program=100)
    placed = flames.boxes(*Breakdown(own, base, Interval(2)).paths(), ALLOCATOR_FRAME)
    assert [(box.name, box.width, box.change) for box in placed] == [
        *(("all", 2, 1), ("main", 2, 1), (ALLOCATOR_FRAME, 1.5, 1), ("mine", 1.5, 1))
    ]
