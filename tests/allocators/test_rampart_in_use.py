"""rampart in long-running programs: lost kernel features, growth, idle threads and limits."""

import json
import os
import platform
import re
import subprocess
import time
from pathlib import Path

import pytest

KIB, MIB = 1 << 10, 1 << 20
CONTRACT = Path(__file__).parents[2] / "workloads/contract"


@pytest.fixture
def run(library):
    def run_preloaded(*command, **options):
        env = {f"RAMPART_{name}".upper(): str(value) for name, value in options.items()}
        env["LD_PRELOAD"] = str(library("rampart"))
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
        if re.search("^skip", done.stdout, flags=re.M):
            pytest.skip(done.stdout)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return run_preloaded


@pytest.fixture
def service(run, program):
    """service(scenario, option=value...) gives the figures that the scenario prints."""

    def figures(scenario, **options):
        done = run(program("rampart_service.c"), scenario, **options)
        assert done.stderr == ""
        return [int(word) for word in done.stdout.split()]

    return figures


@pytest.fixture(scope="module")
def contract(program):
    first, *others = sorted(CONTRACT.glob("*.c"))
    return program(first, *others, "-rdynamic")


@pytest.fixture
def markers(heap, tmp_path):
    """Skips the test on a kernel that has no guard markers."""
    h = heap("guarder", env={"ALLOCBENCH_COUNTERS": tmp_path / "markers"})
    h.many(30_000, 300)
    h.finish()
    if not json.loads((tmp_path / "markers").read_text())["counters"]["guards_by_marker"]:
        pytest.skip("this kernel has no guard markers")


def mappings(h):
    """The start, end, permissions and flags of each mapping of a heap's process."""
    text = Path(f"/proc/{h.process.pid}/smaps").read_text()
    found = re.findall(r"^(\w+)-(\w+) (\S+) .*?^VmFlags:(.*?)$", text, flags=re.M | re.S)
    return [(int(start, 16), int(end, 16), how, flags.split()) for start, end, how, flags in found]


# ---- Kernel features that are lost after start-up ----
# A small heap uses no guard markers, so these tests ask for them with mapped_spans=0.


@pytest.mark.parametrize("case", ["sandbox_keeps_guards", "mlockall_keeps_guards"])
def test_guards_outlive_their_markers(run, contract, case):
    done = run(contract, case, mapped_spans=0)
    assert "ok: freed large blocks are still unreadable" in done.stdout
    assert done.stderr == ""


@pytest.mark.parametrize("case", ["sandbox_of_sshd", "locked_blocks", "own_mappings"])
@pytest.mark.parametrize("budget", [0, 5])
def test_malloc_goes_on_when_markers_fail_and_says_once_if_guards_do(run, contract, case, budget):
    done = run(contract, case, mapped_spans=0, guard_budget=budget)
    assert re.search("^ok: ", done.stdout, flags=re.M)
    assert len(done.stderr.splitlines()) <= (budget != 0)


@pytest.mark.native
@pytest.mark.usefixtures("markers")
def test_loss_of_guards_is_reported(run, contract):
    done = run(contract, "sandbox_keeps_guards", mapped_spans=0, guard_budget=5)
    assert 'it said "allocbench: rampart: note: the budget of mappings' in done.stdout


# ---- Addresses that are not in use ----


@pytest.mark.native
def test_small_heap_maps_only_what_it_uses(heap):
    """This is what a core file holds, and what mlockall and strict overcommit count."""

    def writable(h):
        return sum(end - start for start, end, how, _ in mappings(h) if "w" in how)

    h = heap("rampart")
    h.malloc(1)
    before = writable(h)
    h.many(1000, 4096)
    assert writable(h) - before < 4.5 * MIB


@pytest.mark.native
@pytest.mark.usefixtures("markers")
def test_large_heap_takes_few_mappings(heap):
    h = heap("rampart")
    h.many(20_000, 3000)
    assert len(mappings(h)) < 400


def test_data_limit_that_is_set_late_is_not_spent_on_guards(service):
    assert 80 <= service("late_data_limit")[0] < 100


def test_block_can_grow_to_nearly_the_data_limit(service):
    assert 90 <= service("growth_under_data_limit")[0] < 100


def test_locked_heap_is_no_larger_than_its_blocks(service):
    (cost,) = service("lock_then_allocate")
    if cost < 0:
        pytest.skip("needs the right to lock memory without limit (ulimit -l)")
    assert 40 <= cost <= 46


@pytest.mark.system
@pytest.mark.native
@pytest.mark.parametrize(("count", "options"), [(100, {}), (1000, {"mapped_spans": 16000})])
def test_gcore_of_a_running_process_holds_its_heap(heap, require, tmp_path, count, options):
    h = heap("rampart", **options)
    for block in h.many(15_000, count):
        h.fill(block + 100, 0xA7, 200)
    command = [require("gdb"), "-nx", "-batch", "-p", str(h.process.pid), "-ex", "gcore snapshot"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    if "ptrace: Operation not permitted" in done.stderr:
        pytest.skip("gdb may not attach to a process here")
    assert (tmp_path / "snapshot").read_bytes().count(b"\xa7" * 200) == count


# ---- Growth ----


def moved_while_growing(h, first, last, step):
    """The bytes that were moved as a block grew, and the block."""
    block, moved = h.fill(h.malloc(first), 7, first), 0
    for size in range(first + step, last + 1, step):
        grown = h.realloc(block, size)
        moved += size * (grown != block)
        block = h.fill(grown + size - step, 7, step) - size + step
    assert h.read(block, 1) + h.read(block + size - step - 1, 2) == b"\7\7\7"
    return moved, block


@pytest.mark.native
@pytest.mark.parametrize("mapped_spans", [0, 256])
@pytest.mark.parametrize(
    ("first", "last", "step"),
    [
        (16 * KIB + 1, 128 * KIB, 200),
        (100 * KIB, 2 * MIB, 1000),
        (2 * MIB - 5000, 2 * MIB + 5000, 8),
        (2 * MIB, 40 * MIB, 30_000),
    ],
)
def test_growing_block_is_moved_a_few_times_its_size(heap, mapped_spans, first, last, step):
    moved, _ = moved_while_growing(heap("rampart", mapped_spans=mapped_spans), first, last, step)
    assert moved <= 3.5 * last


@pytest.mark.native
@pytest.mark.parametrize("method", ["auto", "mprotect"])
def test_block_grows_as_cheaply_when_huge_blocks_lie_end_to_end(heap, page, method):
    h = heap("rampart", guard_method=method)
    h.many(2 * MIB, 4096)
    moved, block = moved_while_growing(h, 2 * MIB, 9 * MIB, 9000)
    assert moved <= 3.5 * 9 * MIB
    assert not h.readable(block + h.usable_size(block) + page)
    h.free(block)


def grown_into_a_page(h, page, size):
    """A block that has grown from this size until it ends well within a page, and its size."""
    block = h.malloc(size)
    while True:
        size += 1000
        block = h.realloc(block, size)
        if 100 < (block + size) % page < page - 500:
            return block, size


@pytest.mark.parametrize("size", [20_000, 300_001, 3 * MIB + 5])
def test_grown_block_has_exact_canaries_and_shows_no_old_ones(heap, page, size):
    h = heap("rampart")
    block, size = grown_into_a_page(h, page, size)
    for change in (1, 7, 8, 40, -3, -20, 30):
        block = h.realloc(block, size + change)
        assert h.read(block + size, max(change, 0)) == bytes(max(change, 0))
        size += change
        assert min(h.read(block + size, 8)) >= 0x80
        h.fill(block + size - 1, 7, 1)
    h.flip(block + size)
    assert h.report("free", block) == "heap overflow"


@pytest.mark.parametrize("size", [300_001, 3 * MIB + 5])
@pytest.mark.parametrize(
    ("distance", "by_realloc"), [(0, True), (39, True), (200, False)], ids=["end", "covered", "far"]
)
def test_growth_within_a_page_hides_no_damage(heap, page, size, distance, by_realloc):
    h = heap("rampart")
    block, size = grown_into_a_page(h, page, size)
    h.flip(block + size + distance)
    assert (h.report("realloc", block, size + 40) == "heap overflow") == by_realloc
    assert by_realloc or h.report("free", block) == "heap overflow"


# ---- Idle threads ----


@pytest.mark.parametrize("scenario", ["pool_in_turn", "pool_together"])
def test_sleeping_threads_give_their_memory_back(service, scenario):
    idle, trimmed, first_trim, second_trim = service(scenario)
    assert idle < 60
    assert trimmed < 10
    assert (first_trim, second_trim) == (1, 0)


def test_without_release_idle_only_malloc_trim_gives_it_back(service):
    idle, trimmed, *_ = service("pool_in_turn", release_idle=0)
    assert idle > 150
    assert trimmed < 10


def sleep_through_sweeps(h):
    """The calling thread waits for a new one, which makes the heap grow."""
    with h.thread():
        h.many(120_000, 500)


@pytest.mark.native
@pytest.mark.parametrize(("size", "held"), [(48, 2048), (1000, 512), (50_000, 32)])
def test_idle_thread_keeps_its_quarantine_without_the_memory(heap, size, held):
    h = heap("rampart")
    block = h.malloc(size)
    h.free(block)
    sleep_through_sweeps(h)
    assert not h.readable(block)
    assert block not in h.many(size, 1000)
    for _ in range(held // 2):
        other = h.malloc(size)
        assert other != block
        h.free(other)
    assert h.report("free", block) == "double free"


@pytest.mark.native
def test_idle_thread_is_released_in_time_when_the_heap_does_not_grow(heap):
    h = heap("rampart")
    block = h.malloc(50_000)
    h.free(block)
    h.enter_thread()
    deadline = time.monotonic() + 30
    while h.readable(block):
        assert time.monotonic() < deadline
        h.churn(48, 1000)
        time.sleep(0.02)


@pytest.mark.native
def test_parked_slot_is_reused_in_the_end(heap):
    h = heap("rampart")
    block = h.malloc(50_000)
    h.free(block)
    sleep_through_sweeps(h)
    h.churn(48, 10_000)
    assert block in h.many(50_000, 10)


@pytest.mark.native
@pytest.mark.parametrize(("frees", "options"), [(330, {}), (10_000, {"patrol_after": 0})])
def test_write_to_a_parked_slot_in_an_open_slab_is_caught(heap, frees, options):
    h = heap("rampart", **options)
    block, *_ = h.many(64, 20)
    h.free(block)
    sleep_through_sweeps(h)
    h.fill(block, 1, 1)
    assert h.report("churn", 200, frees) == "write after free"


@pytest.mark.native
def test_write_before_parking_is_not_lost_with_the_page(heap):
    h = heap("rampart")
    block = h.malloc(50_000)
    h.free(block)
    h.fill(block + 30_000, 1, 1)
    h.enter_thread()
    assert any(h.report("malloc", 120_000) == "write after free" for _ in range(500))


def test_trimming_takes_nothing_that_a_running_thread_is_using(service):
    assert service("trim_under_load")[0] > 30


@pytest.mark.system
def test_trimming_has_no_data_race(library, program):
    prefixed = library("rampart", ALLOCBENCH_SANITIZE="thread", ALLOCBENCH_PREFIXED="ON")
    built = program("rampart_service.c", "-DPREFIXED", "-fsanitize=thread", prefixed)
    command = ["setarch", platform.machine(), "-R", built, "trim_under_load"]
    env = {"PATH": os.environ["PATH"], "TSAN_OPTIONS": "halt_on_error=1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")


def test_mallinfo2_is_exact(service):
    figures = service("figures")
    assert figures[0:3] == [100 * 1024 + 256 * KIB, 3 * MIB, 1]
    assert figures[3:6] == [0, 0, 0]
    assert figures[6:] == [100 * 1024, 0]


# ---- Huge pages ----


@pytest.fixture
def on_huge_pages():
    if not Path("/sys/kernel/mm/transparent_hugepage").exists():
        pytest.skip("this kernel has no transparent huge pages")

    def count(h, blocks):
        advised = [(start, end) for start, end, _, flags in mappings(h) if "hg" in flags]
        return sum(any(start <= block < end for start, end in advised) for block in blocks)

    return count


@pytest.mark.native
@pytest.mark.parametrize(("option", "expected"), [(0, 0), (1, 3), (2, 10)])
def test_filled_blocks_earn_huge_pages_for_as_many_more(heap, on_huge_pages, option, expected):
    h = heap("rampart", huge_pages=option)
    for block in h.many(4 * MIB, 3):
        h.free(h.fill(block, 1, 4 * MIB))
    assert on_huge_pages(h, h.many(4 * MIB, 10)) == expected


@pytest.mark.native
def test_blocks_that_are_filled_with_zeros_get_huge_pages_most_of_the_time(heap, on_huge_pages):
    h = heap("rampart", retain_kib=0)
    advised = []
    for _ in range(40):
        block = h.fill(h.malloc(4 * MIB), 0, 4 * MIB)
        advised.append(on_huge_pages(h, [block]))
        h.free(block)
    assert advised[:2] == [0, 1]
    assert 30 < sum(advised) < 39


@pytest.mark.native
@pytest.mark.parametrize("used", [[0], [0, 2 * MIB, 4 * MIB - 4096], range(0, 4 * MIB, 64 * KIB)])
def test_barely_used_buffer_gets_no_huge_pages(heap, on_huge_pages, used):
    h = heap("rampart")
    h.free(h.fill(h.malloc(4 * MIB), 1, 4 * MIB))
    advised = []
    for _ in range(5):
        block = h.malloc(4 * MIB)
        advised.append(on_huge_pages(h, [block]))
        for offset in used:
            h.fill(block + offset, 1, 4096)
        h.free(block)
    assert advised == [1, 0, 0, 0, 0]
