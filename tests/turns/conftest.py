from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def worker(compile_c):
    return str(compile_c(Path(__file__).with_name("worker.c")))
