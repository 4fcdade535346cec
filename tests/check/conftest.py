from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def broken(compile_c):
    """broken("dirty_calloc") is the -a argument of an allocator with that fault."""

    def build(fault):
        source = Path(__file__).with_name("broken.c")
        flags = ("-shared", "-fPIC", "-fno-builtin", f'-DBROKEN_FAULT="{fault}"')
        assert fault == "none" or fault in source.read_text()
        return f"broken={compile_c(source, *flags, f'-DBROKEN_{fault}')}"

    return build


@pytest.fixture
def check(allocbench):
    """Runs `allocbench check`, and gives its rows by allocator and then by case."""

    def run(*arguments, cases=(), timeout=600, **options):
        chosen = [word for case in cases for word in ("-b", case)]
        allocbench("check", *arguments, *chosen, "--timeout", timeout, "--out", "out", **options)
        found = {}
        for row in allocbench.rows("out"):
            found.setdefault(row["allocator"], {})[row["case"]] = row
        return found

    return run
