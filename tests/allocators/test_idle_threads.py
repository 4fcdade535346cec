"""How the allocators that use toolkit/idle.c give back what sleeping threads hold."""

import subprocess

import pytest

SLABS = ["freeguard", "guarder", "s2malloc"]


@pytest.fixture
def run(library, program):
    """run(name, what, option=value...) gives the numbers that idle_threads.c prints."""

    def start(name, what, **options):
        env = {f"{name}_{key}".upper(): str(value) for key, value in options.items()}
        env["LD_PRELOAD"] = str(library(name))
        command = [program("idle_threads.c"), what]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
        assert (done.returncode, done.stderr) == (0, "")
        return [int(line) for line in done.stdout.split()]

    return start


@pytest.mark.parametrize("name", [*SLABS, "heapserver"])
@pytest.mark.system
def test_idle_threads_give_their_memory_back_as_the_heap_grows(run, name):
    idle, _ = run(name, "pool")
    kept, trimmed = run(name, "pool", release_idle=0)
    # Heap Server shares what a thread frees, and a thread keeps only its pre-allocated chunks.
    assert idle < kept * (0.9 if name == "heapserver" else 0.25)
    assert trimmed < kept / 4


@pytest.mark.full
@pytest.mark.parametrize("name", SLABS)
def test_idle_thread_gives_its_memory_back_after_a_while(run, name):
    before, after = run(name, "timer")
    assert before - after > 3000
    before, after = run(name, "timer", release_idle=0)
    assert after >= before


@pytest.mark.parametrize("name", [*SLABS, "heapserver"])
@pytest.mark.system
def test_trimming_beside_running_threads_harms_no_block(run, name):
    (trims_that_released,) = run(name, "storm")
    assert trims_that_released > 0


@pytest.mark.native
@pytest.mark.parametrize("name", [*SLABS, "heapserver"])
@pytest.mark.parametrize("size", [40, 5000])
def test_trim_keeps_live_blocks_and_the_checks_of_freed_ones(heap, name, size):
    h = heap(name)
    blocks = [h.fill(block, 0x55, size) for block in h.many(size, 1500)]
    live, freed = blocks[::750], [block for i, block in enumerate(blocks) if i % 750]
    for block in freed:
        h.free(block)
    assert h.trim() == 1
    assert all(h.peek(block) == h.peek(block + size - 1) == 0x55 for block in live)
    emptied = sum(not h.readable(block) or h.peek(block) == 0 for block in freed)
    assert emptied > len(freed) / 2
    for block in live:
        h.free(block)
    # Heap Server reports a bad free by its next answer, which the size query waits for.
    assert (h.report("free", freed[-1]) or h.report("usable_size", live[0])) == "double free"
