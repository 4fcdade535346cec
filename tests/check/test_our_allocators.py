"""Every plugin under allocators/ is a correct malloc, with guard markers and without."""

import pytest

from allocbench.base import paths
from allocbench.measure.check import contract

PLUGINS = sorted(path.parent.name for path in paths.DATA.glob("allocators/*/allocator.toml"))
GRADED = {name: case for name, case in contract.cases().items() if case.level != "recorded"}
DEFAULT = [name for name, case in GRADED.items() if not case.thorough]
HEAVY = [name for name, case in GRADED.items() if case.thorough]
# These are only recorded for other allocators, but ours must report these words.
REQUIRED_OF_OURS = {
    "heap_statistics": "mallinfo2 follows the heap",
    "sandbox_of_sshd": "works",
    "address_space_39_bit": "works",
}
# These cases are the most likely to run out of mappings when guards use mprotect.
MAPPING_HEAVY = ["blocks_are_disjoint", "shadow_model_threads", "live_threads_2000"]
# The other heavy cases repeat a default one many times, whichever way pages are guarded.
HEAVY_ON_MAPPINGS = ["live_4_gib", "out_of_address_space_small"]
GUARDING = [name for name in PLUGINS if name != "example"]
QUICK = [name for name in DEFAULT if GRADED[name].topic in ("Sizes and errors", "Alignment")]
QUICK += ["realloc_keeps_contents", "shadow_model", "whole_family", "fork_copies_heap"]
REST = [name for name in DEFAULT if name not in QUICK] + list(REQUIRED_OF_OURS)


def run(check, name, method, cases):
    """A failed case fails the command, whose report then appears in the test's output."""
    rows = check("-a", f"ours={name}:guard_method={method}", "--seed", 1, cases=cases)["ours"]
    assert "pass" in {row["verdict"] for row in rows.values()}
    for case, row in rows.items():
        if row["verdict"] == "recorded":
            assert REQUIRED_OF_OURS.get(case, "a declared limit") in row["observed"], case


def tiered(names, sooner, mark):
    return [pytest.param(name, marks=() if name in sooner else mark) for name in names]


@pytest.mark.parametrize("name", tiered(PLUGINS, ["rampart"], pytest.mark.system))
def test_quick_cases(check, name):
    run(check, name, "auto", QUICK)


@pytest.mark.system
@pytest.mark.parametrize("name", tiered(PLUGINS, ["rampart"], pytest.mark.full))
def test_other_default_cases(check, name):
    run(check, name, "auto", REST)


@pytest.mark.parametrize(
    "cases",
    [pytest.param(QUICK, marks=pytest.mark.system), pytest.param(REST, marks=pytest.mark.full)],
)
def test_ramparts_strict_preset(check, cases):
    rows = check("-a", "ours=rampart:preset=strict", "--seed", 1, cases=cases)["ours"]
    assert "pass" in {row["verdict"] for row in rows.values()}


@pytest.mark.system
@pytest.mark.parametrize("name", tiered(GUARDING, ["guarder", "rampart"], pytest.mark.full))
def test_guarding_by_mprotect(check, name):
    run(check, name, "mprotect", MAPPING_HEAVY)


@pytest.mark.full
@pytest.mark.parametrize("name", GUARDING)
def test_default_cases_guarding_by_mprotect(check, name):
    run(check, name, "mprotect", [case for case in DEFAULT if case not in MAPPING_HEAVY])


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "method"),
    [*((name, "auto") for name in PLUGINS), *((name, "mprotect") for name in GUARDING)],
)
def test_heavy_cases(check, name, method):
    run(check, name, method, HEAVY if method == "auto" else HEAVY_ON_MAPPINGS)


@pytest.mark.system
def test_one_heavy_case(check):
    run(check, "guarder", "auto", ["detached_threads_50000"])
