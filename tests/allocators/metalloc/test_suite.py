"""Benchmarks that are built with the pass, and must run under every allocator."""

import pytest

from allocbench import UserError, store
from allocbench.build import extras

pytestmark = pytest.mark.system


@pytest.fixture(autouse=True)
def llvm(lacking):
    try:
        extras.llvm_flags()
    except UserError as error:
        lacking(str(error))


def test_an_instrumented_program_runs_anywhere_and_metalloc_gets_its_stack(allocbench, tmp_path):
    flags = ["--suite", "instrumented", "-b", "formulas", "--size", "test", "--repeat", "1"]
    allocbench("run", *flags, "-a", "metalloc", "-a", "guarder", "--out", "out")
    samples = store.read(tmp_path / "out").samples
    assert {s.allocator for s in samples if s.ok} == {"glibc", "metalloc", "guarder"}
    assert all(sample.ok for sample in samples)
    stacks = {s.metrics.get("counter.secondary_stack_pairs") for s in samples}
    assert stacks == {None, 1}
