"""What rampart's reports say, and when it carries on after one."""

import concurrent.futures
import re
import signal
import subprocess

import pytest

MIB = 1 << 20
SIZES = [17, 24, 1000, 50_000, 300_001, 5 * MIB + 17]


def kinds(stderr):
    return re.findall(r"^allocbench: rampart: ([a-z ]+) at ", stderr, flags=re.M)


@pytest.mark.parametrize("size", SIZES)
def test_overflow_names_the_block_and_the_offset(heap, size):
    h = heap("rampart")
    block = h.malloc(size)
    h.flip(block + size + 2)
    lines = h.death("free", block).stderr.splitlines()
    assert lines[0] == f"allocbench: rampart: heap overflow at {block:#x}"
    assert re.fullmatch(r"program /.*/puppet, process (\d+), thread \1", lines[1])
    assert lines[2] == f"block {block:#x} of {size} bytes, damaged from offset {size + 2}"
    assert lines[3] == "only noticed by:"


@pytest.mark.native
def test_report_names_the_process_and_its_thread(heap):
    h = heap("rampart")
    h.enter_thread()
    found = re.search(r"process (\d+), thread (\d+)", h.death("free", h.stack_address()).stderr)
    assert int(found[1]) == h.process.pid != int(found[2])


@pytest.mark.parametrize("freed", [0, 1])
def test_damage_to_a_fence_is_blamed_on_the_side_that_it_came_from(heap, freed):
    def report(offset):
        h = heap("rampart")
        blocks = set(h.many(24, 200))
        first = min(block for block in blocks if block + 32 in blocks)
        h.flip(first + offset)
        stop = h.death("free", first + 32 * freed)
        return stop.kind, stop.address - first, stop.stderr.splitlines()[2].split(" of ")[1]

    assert report(24) == ("heap overflow", 0, "24 bytes, damaged from offset 24")
    assert report(31) == ("heap underflow", 32, "24 bytes, damaged from offset -1")


@pytest.mark.parametrize(("size", "words"), [(17, "at most 24"), (300_001, "300001")])
def test_double_free_shows_the_culprit(heap, size, words):
    h = heap("rampart")
    block = h.malloc(size)
    h.free(block)
    expected = f"freed block {block:#x} of {words} bytes\ncommitted by:\n"
    assert expected in h.death("free", block).stderr


@pytest.mark.parametrize("size", SIZES)
def test_invalid_free_names_the_block_that_the_pointer_is_in(heap, size):
    h = heap("rampart")
    block = h.malloc(size)
    expected = f"\nblock {block:#x} of {size} bytes, at offset {size - 1}\n"
    assert expected in h.death("free", block + size - 1).stderr


def test_write_after_free_names_the_offset(heap):
    h = heap("rampart")
    block = h.malloc(100)
    h.free(block)
    h.flip(block + 40)
    assert "damaged from offset 40\nonly noticed by:" in h.death("churn", 100, 5000).stderr


@pytest.mark.system
@pytest.mark.parametrize("flags", [(), ("-no-pie",)])
def test_frames_carry_an_offset_and_the_build_id(allocbench, program, require, flags):
    culprit = program("culprit.c", "-Wl,--build-id=0x00ab12", *flags)
    words = ("exec", "-a", "rampart", "--", culprit)
    raw = allocbench(*words, env={"ALLOCBENCH_ADDR2LINE": ""}, status=-signal.SIGABRT).stderr
    offset = re.search(rf"#\d+ {re.escape(str(culprit))}\+(0x\w+) build id 00ab12\n", raw)[1]
    where = subprocess.check_output([require("addr2line"), "-e", culprit, offset], text=True)
    assert where.endswith("culprit.c:5\n")
    assert "culprit.c" not in raw
    shown = allocbench(*words, status=-signal.SIGABRT).stderr
    assert re.search(r"(?s)free_again at \S*culprit.c:5\n.* main at \S*culprit.c:12\n", shown)


@pytest.mark.parametrize("size", [300_001, 5 * MIB + 17])
def test_faults_are_reported_on_request(heap, page, size):
    def fault(where, freed=False, report_faults=1):
        h = heap("rampart", report_faults=report_faults)
        block = h.malloc(size)
        if freed:
            h.free(block)
        return h.death("peek", where(block))

    stop = fault(lambda block: block + size - 1, freed=True)
    assert stop.kind == "use after free"
    expected = f" of {size} bytes, at offset {size - 1}\ncommitted by:\n  #0 /"
    assert "/puppet+0x" in stop.stderr.split(expected)[1].splitlines()[0]
    assert fault(lambda block: block + size + 15).kind == "heap overflow"
    assert fault(lambda block: block // page * page - 1).kind == "heap underflow"
    for stop in (fault(lambda block: 8), fault(lambda block: block, True, report_faults=0)):
        assert (stop.status, stop.stderr) == (-signal.SIGSEGV, "")


def test_running_off_a_slab_is_reported(heap):
    h = heap("rampart", report_faults=1)
    assert h.report("fill", h.malloc(100), 1, MIB) == "heap overflow"
    h = heap("rampart", report_faults=1)
    assert h.report("peek", h.malloc(0)) == "heap overflow"


@pytest.mark.parametrize("size", SIZES)
def test_logging_carries_on_and_reports_each_misuse_once(heap, size):
    h = heap("rampart", on_misuse="log")
    block = h.malloc(size)
    h.free(block + 1)
    h.flip(block + size)
    block = h.realloc(block, size + 1)
    h.flip(block + size + 1)
    h.free_sized(block, 1)
    h.free(block)
    h.churn(size, 200 if size > 10_000 else 5000)
    expected = ["invalid free", *["heap overflow"] * 2, "wrong size in delete", "double free"]
    assert sorted(kinds(h.finish())) == sorted(expected)
    assert h.process.returncode == 0


@pytest.mark.parametrize("patrol_after", [0, 256])
def test_logging_wipes_a_slot_that_was_written_after_free(heap, patrol_after):
    h = heap("rampart", on_misuse="log", patrol_after=patrol_after)
    block = h.malloc(64)
    h.free(block)
    h.flip(block + 3)
    h.churn(64, 10_000)
    assert h.peek(block + 3) == 0
    assert kinds(h.finish()) == ["write after free"]


@pytest.mark.parametrize("size", [17, 24])
def test_logging_still_aborts_if_a_neighbour_may_be_harmed(heap, size):
    h = heap("rampart", on_misuse="log")
    blocks = set(h.many(size, 200))
    first = next(block for block in blocks if block + 32 in blocks)
    h.fill(first, ord("A"), 40)
    assert h.report("free", first) == "heap overflow"


@pytest.mark.native
def test_logging_cannot_flood_the_log(heap):
    h = heap("rampart", on_misuse="log")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        stderr = pool.submit(h.process.stderr.read)
        for _ in range(150):
            h.free(h.stack_address())
        h.process.stdin.close()
    assert len(kinds(stderr.result().decode())) == 100
    assert stderr.result().count(b"note: after 100 reports") == 1
