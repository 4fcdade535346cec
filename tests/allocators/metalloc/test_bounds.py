"""The options that bear on checked copies. ../test_copies.py tests the checks themselves."""

import signal

import pytest


@pytest.mark.native
@pytest.mark.parametrize(
    ("options", "stopped"),
    [({"metadata_bytes": 1}, 1), ({"dynamic": 1}, 1), ({"bounds": 0}, 0), ({"tracking": 0}, 0)],
)
def test_bounds_option(run, program, options, stopped):
    copies = program("copies.c", "-U_FORTIFY_SOURCE")
    assert run(copies, "memcpy", 10, 20, 10, **options).returncode == 0
    assert run(copies, "memcpy", 10, 20, 11, **options).returncode == -signal.SIGABRT * stopped
