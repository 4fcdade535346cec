import itertools
from pathlib import Path

import pytest

ALLOCATORS = Path(__file__).parent / "allocators"


@pytest.fixture(scope="session")
def mock(compile_c):
    """mock(label, "moody", MOOD="abort") is an argument for -a."""

    def argument(label, source, **env):
        library = compile_c(ALLOCATORS / f"{source}.c", "-shared", "-fPIC", "-fno-builtin")
        settings = ",".join(f"env.{name}={value}" for name, value in env.items())
        return f"{label}={library}:{settings}" if env else f"{label}={library}"

    return argument


@pytest.fixture
def protect(allocbench):
    """protect(allocators, probes, flags...) runs it, and gives the CSV rows and the folder."""
    numbers = itertools.count()

    def run(allocators, probes, *flags, status=0):
        folder = allocbench.cwd / f"out{next(numbers)}"
        chosen = [f"-a{name}" for name in allocators] + [f"-b{name}" for name in probes]
        done = allocbench("protect", *chosen, "--seed=1", "--out", folder, *flags, status=status)
        run.folder, run.stdout = folder, done.stdout
        return allocbench.rows(folder)

    return run
