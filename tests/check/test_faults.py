"""Every graded case fails for an allocator with the fault that it looks for."""

from pathlib import Path

import pytest

from allocbench.measure.check import contract

# For each fault of broken.c, the cases that must notice it and words from what each observes.
FAULTS = {
    "size_wraps": {"size_max": "returned a block", "near_size_max": "SIZE_MAX - 0"},
    "unchecked_product": {"product_overflow": "returned a block"},
    "unchecked_failure": {
        "impossible_size": "SIGABRT while calling malloc",
        "out_of_address_space": "used a failed mapping",
    },
    "no_errno": {
        "errno_on_failure": "malloc for",
        "errno_from_obsolete_calls": "memalign for",
        "failed_realloc": "left errno 0",
    },
    "failed_realloc_frees": {"failed_realloc": "in a live block"},
    "free_sets_errno": {
        "free_keeps_errno": "changed errno to 12",
        "free_when_munmap_fails": "changed errno to 12",
    },
    "rejects_null": {"free_null": "changed errno to 22"},
    "null_for_zero": {"zero_size": "returned NULL", "zero_count_reallocarray": "returned NULL"},
    "aligned_to_8": {"natural_alignment": "16 bytes was aligned to only 8"},
    "ignores_alignment": {
        "requested_alignment": "past a multiple of",
        "page_alignment": "past a multiple of",
        "new_and_delete": "not aligned",
    },
    "minimum_alignment": {"small_alignment": "returned NULL"},
    "clobbers_result": {"invalid_alignment": "set its pointer"},
    "caps_alignment": {"huge_alignment": "returned NULL"},
    "guard_inside_block": {"blocks_are_disjoint": "SIGSEGV while writing every byte"},
    "dirty_calloc": {"calloc_zeroes": "from calloc is 0x"},
    "realloc_loses_byte": {"realloc_keeps_contents": "in a live block"},
    "usable_too_small": {"usable_size": "has a usable size of"},
    "usable_covers_canary": {"usable_bytes_are_writable": "canary overwritten"},
    "rare_corruption": {"shadow_model": "in a live block"},
    "owner_only": {"shadow_model_threads": "not this thread's"},
    "no_usable_size": {"whole_family": "left to glibc: malloc_usable_size"},
    "strdup_from_glibc": {"blocks_from_libc": "a block from strdup"},
    "reenters_from_tls": {"dlopen_with_tls": "re-entered"},
    "sized_delete_aborts": {"sized_delete": "size mismatch"},
    "new_returns_null": {
        "new_failure": "new gave null",
        "new_failure_in_plugin": "new gave null",
        "new_handler_throws": "new gave null",
    },
    "shared_mappings": {"fork_copies_heap": "in a live block"},
    "inherits_lock": {"fork_while_allocating": "signal 6", "fork_then_threads": "signal 6"},
    "locks_during_fork": {"fork_handlers_registered_early": "the lock is held"},
    "registers_fork_handlers_late": {"fork_handlers": "the lock is held"},
    "needs_constructor": {
        "first_call_from_preinit": "not initialised",
        "first_call_from_constructor": "not initialised",
        "first_call_from_atexit": "not initialised",
    },
    "dies_after_main": {
        "calls_after_main": "already shut down",
        "static_destructor": "while exiting",
    },
    "three_threads": {
        "more_threads_than_cores": "too many threads",
        "live_threads_256": "too many threads",
        "live_threads_2000": "too many threads",
    },
    "deep_stack": {"small_stack": "SIGSEGV"},
    "leaks_one_in_100": {"steady_churn": "after 16000000"},
    "strands_remote_frees": {"consumer_only_frees": "1 GiB"},
    "never_frees": {"producer_consumer": "1 GiB", "trim_returns_memory": "stayed"},
    "leaks_thread_heap": {
        "joined_threads": "1 GiB",
        "detached_threads": "1 GiB",
        "key_destructors": "1 GiB",
        "thread_local_destructors": "1 GiB",
        "idle_threads": "1 GiB",
        "idle_thread_pool": "after malloc_trim",
        "free_after_destructors": "1 GiB",
    },
    "trusts_break": {"moved_break": "odd break"},
    "takes_sigsegv": {"own_signal_handler": "exited with status 139"},
    "huge_reservation": {"address_limit_4_gib": "cannot reserve"},
    "locks_before_libc": {
        "fork_during_stdio": "fork has the lock",
        "fork_handler_takes_lock": "fork has the lock",
    },
    "always_moves": {"realloc_growth": "had been moved"},
    "fills_huge_page": {"sparse_large_blocks": " MiB"},
    "needs_noreserve": {"sandbox_refusals": "returned NULL"},
    "needs_getrandom": {"sandbox_without_getrandom": "no entropy"},
    "drops_guards": {
        "sandbox_keeps_guards": "with no message",
        "mlockall_keeps_guards": "with no message",
    },
    "trusts_discard": {"locked_blocks": "from calloc is 0x"},
    "maps_over_others": {"own_mappings": "was written"},
    "maps_far_ahead": {"data_limit": "of the 256 MiB", "unused_addresses": "mapped writable"},
}
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
SLOW_FAULTS = [
    ("leaks_thread_record", {"joined_threads": "after 80000"}),
    ("leaks_thread_heap", {"joined_threads_50000": "1 GiB", "detached_threads_50000": "1 GiB"}),
    ("rare_corruption", {"shadow_model_long": "in a live block"}),
    ("inherits_lock", {"fork_many": "signal 6"}),
    ("unchecked_failure", {"out_of_address_space_small": "used a failed mapping"}),
    ("mapping_per_block", {"live_4_gib": "mappings in use"}),
]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        *(pytest.param(fault, cases, id=fault) for fault, cases in FAULTS.items()),
        *(
            pytest.param(*slow, id=f"{slow[0]}-slow", marks=pytest.mark.full)
            for slow in SLOW_FAULTS
        ),
    ],
)
def test_fault_is_found(check, broken, require, fault, expected):
    if any(contract.cases()[case].cxx for case in expected):
        require("c++", "g++")
    if "sparse_large_blocks" in expected and "[always]" in (
        HUGE_PAGES.read_text() if HUGE_PAGES.exists() else ""
    ):
        pytest.skip("this machine gives huge pages to every allocator")
    rows = check("-a", broken(fault), cases=expected, status=1)
    for case, words in expected.items():
        if "ulimit -l" in rows["glibc"][case]["observed"]:
            pytest.skip(rows["glibc"][case]["observed"])
        assert rows["glibc"][case]["verdict"] == "pass"
        assert rows["broken"][case]["verdict"] == "fail"
        assert words in rows["broken"][case]["observed"]


def test_every_graded_case_has_a_fault():
    graded = {name for name, case in contract.cases().items() if case.level != "recorded"}
    assert graded == {case for _, cases in [*FAULTS.items(), *SLOW_FAULTS] for case in cases}


@pytest.mark.system
@pytest.mark.full
def test_without_a_fault_the_same_allocator_passes(check, broken):
    rows = check("-a", broken("none"))
    for label in ("glibc", "broken"):
        assert {row["verdict"] for row in rows[label].values()} <= {"pass", "recorded", "skipped"}
        assert sum(row["verdict"] == "pass" for row in rows[label].values()) > 50


@pytest.mark.system
def test_a_long_warm_up_is_not_taken_for_a_leak(check, broken):
    row = check("-a", broken("long_quarantine"), cases=["steady_churn"])["broken"]["steady_churn"]
    assert row["verdict"] == "pass"
    assert "after 500000 blocks" not in row["observed"]


@pytest.mark.system
def test_a_hang_is_a_failure(check, broken):
    row = check("-a", broken("hangs"), cases=["size_max"], timeout=2, status=1)["broken"]
    assert row["size_max"]["observed"].startswith("timed out")


def test_a_quiet_exit_is_not_a_pass(check, broken):
    row = check("-a", broken("exits_quietly"), cases=["zero_size"], status=1)["broken"]
    assert row["zero_size"]["verdict"] == "fail"
    assert "exited with status 0" in row["zero_size"]["observed"]


def test_deployment_figures_follow_the_allocator(check, broken):
    cases = ["reserved_address_space", "lowest_address_limit", "address_space_39_bit"]
    rows = check("-a", broken("huge_reservation"), cases=cases)
    assert float(rows["glibc"]["reserved_address_space"]["value"]) < 1
    assert float(rows["broken"]["reserved_address_space"]["value"]) == pytest.approx(48, abs=0.5)
    assert float(rows["broken"]["lowest_address_limit"]["value"]) == 64 * 1024
    assert "cannot reserve" in rows["broken"]["lowest_address_limit"]["observed"]
    assert rows["broken"]["address_space_39_bit"]["observed"] == "works"


@pytest.mark.parametrize(
    ("fault", "case", "least"),
    [
        ("slow_start", "startup_time", 30),
        ("mapping_per_block", "mappings_per_gib", 10_000),
        ("none", "untouched_calloc", 1024),
    ],
)
@pytest.mark.system
def test_a_cost_is_recorded_without_failing(check, broken, fault, case, least):
    row = check("-a", broken(fault), cases=[case])["broken"][case]
    assert row["verdict"] == "recorded"
    assert float(row["value"]) >= least


def test_a_crash_in_a_recorded_case_is_only_recorded(check, broken):
    row = check("-a", broken("deep_stack"), cases=["minimum_stack"])["broken"]["minimum_stack"]
    assert (row["verdict"], row["observed"][:17]) == ("recorded", "killed by SIGSEGV")


@pytest.mark.system
def test_system_calls_and_page_sizes_are_observed(check, broken):
    cases = ["system_calls", "pages_64_kib"]
    rows = check("-a", broken("mapping_per_block"), cases=cases)
    assert "mprotect" in rows["broken"]["system_calls"]["observed"]
    assert "mprotect" not in rows["glibc"]["system_calls"]["observed"]
    assert "calls that such a kernel refuses" in rows["broken"]["pages_64_kib"]["observed"]


@pytest.mark.parametrize(
    ("fault", "case", "words"),
    [
        ("never_frees", "heap_statistics", "still counts"),
        ("needs_noreserve", "sandbox_of_sshd", "returned NULL"),
        ("takes_sigsegv", "sandbox_of_sshd", "killed for calling rt_sigaction"),
        ("needs_47_bits", "address_space_39_bit", "cannot place the heap"),
    ],
)
@pytest.mark.system
def test_recorded_case_tells_allocators_apart(check, broken, fault, case, words):
    rows = check("-a", broken(fault), cases=[case])
    assert words in rows["broken"][case]["observed"]
    assert words not in rows["glibc"][case]["observed"]
