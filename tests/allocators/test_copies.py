"""The checked memcpy and string functions, which rampart and metalloc share."""

import signal
import subprocess

import pytest

COPIES = "memcpy memmove mempcpy strcpy stpcpy strncpy stpncpy strcat strncat"
COPIES = f"{COPIES} wmemcpy wmemmove wcscpy wcsncpy wcscat wcsncat".split()
WRITERS = [*COPIES, "memset", "snprintf"]
SWITCHES = {"rampart": "check_copies", "metalloc": "bounds"}
UNKNOWN = 2**64 - 1
pytestmark = pytest.mark.parametrize("name", SWITCHES)
native = pytest.mark.native


@pytest.fixture
def copies(program, target):
    return program("copies.c", "-U_FORTIFY_SOURCE", compiler=target.compiler)


@pytest.fixture
def copy(run_under, copies, name):
    def run(*words, checked=1, **options):
        return run_under(name, copies, *words, **options | {SWITCHES[name]: checked})

    return run


@native
@pytest.mark.parametrize("form", [[], [UNKNOWN]], ids=["plain", "fortified"])
@pytest.mark.parametrize("size", [10, 5000, 100_000, 200_000, 2_500_000])
def test_write_is_stopped_at_the_first_byte_too_many(copy, copies, form, size):
    for function in WRITERS if size < 200_000 else ["memcpy", "strcat"]:
        exact = [function, size, size + 9, size, *form]
        expected = subprocess.check_output([copies, *map(str, exact)], text=True).split()[2]
        assert [copy(*exact, checked=on).said[2] for on in (0, 1)] == [expected] * 2, function
        done = copy(function, size, size + 9, size + 1, *form)
        assert done.report == ("heap overflow", done.said[0]), function


@native
@pytest.mark.parametrize("form", [[], [UNKNOWN]], ids=["plain", "fortified"])
def test_read_is_stopped_at_the_first_byte_too_many(copy, form):
    for function in COPIES:
        fitting = 20 + {"cat": 1, "ncat": 2}.get(function[3:], 0)
        assert copy(function, 100, 20, fitting, *form).status == 0, function
        done = copy(function, 100, 20, fitting + 1, *form)
        assert done.report == ("heap overread", done.said[1]), function


@native
@pytest.mark.parametrize("checked", [0, 1])
def test_fortified_forms_keep_their_own_limit(copy, checked):
    for function in WRITERS:
        assert copy(function, 100, 100, 20, 20, checked=checked).status == 0, function
        done = copy(function, 100, 100, 20, 19, checked=checked)
        assert done.status == -signal.SIGABRT, function
        assert "buffer overflow detected" in done.stderr


@native
def test_size_that_is_too_large_is_allowed_while_the_text_fits(copy):
    assert copy("generous_snprintf", 10, 20, 10).status == 0
    assert copy("generous_snprintf", 10, 20, 11).report[0] == "heap overflow"


def test_bounds_at_every_page_size(copy):
    assert copy("strcpy", 40_000, 50_000, 40_000).status == 0
    assert copy("strcpy", 40_000, 50_000, 40_001).report[0] == "heap overflow"


@native
@pytest.mark.parametrize(("old", "new"), [(100, 110), (110, 100), (40_100, 40_000), (3e6, 5e6)])
def test_bounds_follow_realloc(heap, name, old, new):
    h = heap(name, **{SWITCHES[name]: 1})
    block = h.realloc(h.malloc(int(old)), int(new))
    assert h.report("fill", block, 1, int(new)) is None
    assert h.report("fill", block + 1, 1, int(new)) == "heap overflow"
