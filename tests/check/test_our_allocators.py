"""Every plugin under allocators/ is a correct malloc, with guard markers and without."""

import pytest

from allocbench.base import paths
from allocbench.kinds.check import contract

PLUGINS = sorted(path.parent.name for path in paths.DATA.glob("allocators/*/allocator.toml"))
GRADED = {name: case for name, case in contract.cases().items() if case.level != "recorded"}
DEFAULT = [name for name, case in GRADED.items() if not case.thorough]
HEAVY = [name for name, case in GRADED.items() if case.thorough]
# The cases that guard pages by mprotect put most at risk.
MAPPING_HEAVY = ["blocks_are_disjoint", "shadow_model_threads", "live_threads_2000"]


def run(check, name, method, cases):
    """A failed case fails the command, whose report then appears in the test's output."""
    rows = check("-a", f"ours={name}:guard_method={method}", "--seed", 1, cases=cases)
    verdicts = {row["verdict"] for row in rows["ours"].values()}
    assert verdicts - {"skipped"} == {"pass"}


@pytest.mark.parametrize("name", PLUGINS)
def test_default_cases(check, name):
    run(check, name, "auto", DEFAULT)


@pytest.mark.parametrize("name", PLUGINS)
def test_guarding_by_mprotect(check, name):
    run(check, name, "mprotect", MAPPING_HEAVY)


@pytest.mark.full
@pytest.mark.parametrize("name", PLUGINS)
def test_default_cases_guarding_by_mprotect(check, name):
    run(check, name, "mprotect", DEFAULT)


@pytest.mark.full
@pytest.mark.parametrize("method", ["auto", "mprotect"])
@pytest.mark.parametrize("name", PLUGINS)
def test_heavy_cases(check, name, method):
    run(check, name, method, HEAVY)


def test_one_heavy_case(check):
    run(check, "guarder", "auto", ["detached_threads_50000"])
