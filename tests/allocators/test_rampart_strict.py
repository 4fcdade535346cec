"""rampart's checks of the calls that free a block, and of the whole heap at exit."""

import re
import signal

import pytest

native = pytest.mark.native
MIB = 1 << 20
SIZES = [17, 1000, 50_000, 300_001, 5 * MIB + 17]
FORMS = ["", " nothrow", " aligned", " aligned nothrow"]
MAKERS = ["malloc", *(family + form for family in ("new", "array") for form in FORMS)]
ENDERS = [*MAKERS, "malloc resized", "new sized", "array sized"]
KINDS = {"malloc": "free", "new": "delete", "array": "array delete"}


def kinds(stderr):
    return re.findall(r"^allocbench: rampart: ([a-z ]+) at ", stderr, flags=re.M)


@pytest.fixture
def mix(run_under, program, require):
    families = program("families.cc", "-std=c++17", "-fsized-deallocation", compiler=require("c++"))
    hurried = {"quarantine_kib": 0, "large_quarantine": 0, "shuffle": 0}
    return lambda *words, **options: run_under("rampart", families, *words, **hurried | options)


@native
@pytest.mark.parametrize("size", [0, 24, 300_001, 5 * MIB])
def test_every_mix_of_families_is_reported(mix, size):
    for maker in MAKERS:
        for ender in ENDERS:
            done, family = mix(maker, ender, size, check_family=1), ender.split()[0]
            expected = [] if maker.startswith(family) else [f"mismatched {KINDS[family]}"]
            assert kinds(done.stderr) == expected, (maker, ender)
            assert done.status == -signal.SIGABRT * len(expected)


@native
def test_mix_is_allowed_by_default_and_can_be_logged(mix):
    assert mix("new", "malloc", 24).status == 0
    logged = mix("new", "malloc", 24, preset="strict", on_misuse="log")
    assert (logged.status, kinds(logged.stderr)) == (0, ["mismatched free"])


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("kind", ["heap overflow", "heap underflow"])
def test_damage_to_a_block_that_is_never_freed_is_found_at_exit(heap, size, kind):
    for option, expected in [(0, []), (1, [kind])]:
        h = heap("rampart", check_at_exit=option)
        places = [b + size if kind == "heap overflow" else b - 1 for b in h.many(size, 3)]
        place = next(filter(h.readable, places), None)
        if place is None:
            assert h.death("flip", places[0]).status == -signal.SIGSEGV
            return
        h.flip(place)
        assert kinds(h.finish()) == expected


@pytest.mark.parametrize("place", ["quarantine", "other thread", "parked", "arena", "held"])
def test_write_to_a_freed_slot_is_found_at_exit(heap, place):
    options = {"arena": {"quarantine_kib": 0}, "held": {"quarantine_kib": 0, "sweep": 1}}
    h = heap("rampart", check_at_exit=1, **options.get(place, {}))
    block = h.many(100, 2)[0]
    if place == "other thread":
        with h.thread():
            h.free(block)
    else:
        h.free(block)
    if place in ("parked", "arena"):
        h.trim()
    h.flip(block + 50)
    assert kinds(h.finish()) == ["write after free"]


@native
@pytest.mark.parametrize("ending", ["return", "handler"])
def test_check_at_exit_raises_no_alarm_beside_busy_threads(run_under, program, ending):
    for seed in range(1, 16):
        done = run_under("rampart", program("busy_exit.c"), ending, preset="strict", seed=seed)
        assert (done.status, done.stderr) == (0, "")


@native
def test_copy_to_a_freed_slot_or_a_fence_is_stopped(heap):
    h = heap("rampart", check_copies=1)
    block = h.many(100, 2)[0]
    h.free(block)
    assert h.report("fill", block + 10, 0, 1) == "use after free"
    h = heap("rampart", check_copies=1)
    blocks = set(h.many(24, 200))
    assert h.report("fill", min(b for b in blocks if b - 32 in blocks) - 1, 0, 1) is not None
