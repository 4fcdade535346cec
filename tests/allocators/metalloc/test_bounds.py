"""Bounds checking of memcpy and the string functions."""

import signal
import subprocess

import pytest

COPIES = "memcpy memmove mempcpy strcpy stpcpy strncpy stpncpy strcat strncat"
COPIES = f"{COPIES} wmemcpy wmemmove wcscpy wcsncpy wcscat wcsncat".split()
native = pytest.mark.native


@pytest.fixture
def copies(program, target):
    return program("metalloc/copies.c", "-U_FORTIFY_SOURCE", compiler=target.compiler)


@native
@pytest.mark.parametrize("function", [*COPIES, "memset"])
@pytest.mark.parametrize(
    "size", [10, 5000, 100_000, pytest.param(2_000_000, marks=pytest.mark.full)]
)
def test_write_is_stopped_at_the_first_byte_too_many(run, copies, function, size):
    exact = [function, str(size), str(size + 9), str(size)]
    expected = subprocess.check_output([copies, *exact], text=True).splitlines()[1]
    for options in ({}, {"bounds": 0}):
        assert run(copies, *exact, **options).stdout.splitlines()[1] == expected
    done = run(copies, function, size, size + 9, size + 1)
    assert done.report() == ("heap overflow", done.stdout.split()[0])


@native
@pytest.mark.parametrize("function", COPIES)
def test_read_is_stopped_at_the_first_byte_too_many(run, copies, function):
    fitting = 20 + {"cat": 1, "ncat": 2}.get(function[3:], 0)
    assert run(copies, function, 100, 20, fitting).returncode == 0
    done = run(copies, function, 100, 20, fitting + 1)
    assert done.report() == ("heap overread", done.stdout.split()[1])


def test_bounds_at_every_page_size(run, copies):
    assert run(copies, "strcpy", 40_000, 50_000, 40_000).returncode == 0
    assert run(copies, "strcpy", 40_000, 50_000, 40_001).report()[0] == "heap overflow"


@native
@pytest.mark.parametrize(
    ("options", "stopped"),
    [({"metadata_bytes": 1}, 1), ({"dynamic": 1}, 1), ({"bounds": 0}, 0), ({"tracking": 0}, 0)],
)
def test_bounds_option(run, copies, options, stopped):
    assert run(copies, "memcpy", 10, 20, 10, **options).returncode == 0
    assert run(copies, "memcpy", 10, 20, 11, **options).returncode == -signal.SIGABRT * stopped


@native
@pytest.mark.parametrize(("old", "new"), [(100, 110), (110, 100), (40_100, 40_000), (3e6, 5e6)])
def test_bounds_follow_realloc(heap, old, new):
    h = heap("metalloc")
    block = h.realloc(h.malloc(int(old)), int(new))
    assert h.report("fill", block, 1, int(new)) is None
    assert h.report("fill", block + 1, 1, int(new)) == "heap overflow"
