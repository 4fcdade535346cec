"""Sandboxes, locked memory and the program's own mappings, all of which come after start-up."""

import pytest

TWICE = ("allocate", "free_half") * 2
FREED = 1500  # by each free_half
native = pytest.mark.native


@pytest.fixture
def steps(run):
    """steps(names..., option=value...) runs confined.c, which must end well and print no note."""

    def steps(*names, **options):
        done = run("confined.c", *names, **options)
        assert (done.status, done.stderr) == (0, "")
        return done

    return steps


@pytest.fixture(params=["views", "mappings", "batches"])
def mode(request):
    if request.param != "mappings":
        request.getfixturevalue("views")
    # free_half frees 1,470 small objects, so this leaves none of them waiting.
    return {"batch": 735} if request.param == "batches" else {"backend": request.param}


@native
@pytest.mark.usefixtures("views")
@pytest.mark.parametrize("batch", [0, 735])
def test_mprotect_takes_over_when_markers_are_refused(steps, batch):
    done = steps("allocate", "free_half", "no_markers", *TWICE, batch=batch)
    assert done.said == ["0"] * 3
    assert done.counters["revocations_by_mprotect"] > 0
    assert done.counters["unprotected_objects"] == 0


@native
@pytest.mark.usefixtures("views")
def test_rows_that_mprotect_revoked_are_reclaimed_and_survive_a_fork(steps):
    done = steps("no_markers", *TWICE * 3, "allocate", "go_on_in_child", *TWICE, watermark=2000)
    assert done.said == ["0"] * 9
    assert done.counters["reclaimed_pages"] > 4 * FREED
    assert done.counters["alias_pages_peak"] < 3000 + 3 * FREED


@native
@pytest.mark.usefixtures("views")
@pytest.mark.parametrize(
    ("obstacles", "options"), [(["no_mprotect"], {}), ([], {"max_mappings": 1200})]
)
def test_it_says_once_when_no_way_to_revoke_is_left(run, obstacles, options):
    done = run("confined.c", "no_markers", *obstacles, *TWICE, **options)
    assert (done.status, done.stderr.count("\n")) == (0, 1)
    assert "some objects are not revoked on free" in done.stderr
    assert 0 < sum(map(int, done.said)) <= done.counters["unprotected_objects"]
    assert done.counters["mappings_peak"] <= 1200


@native
@pytest.mark.usefixtures("views")
def test_batch_is_revoked_without_process_madvise(steps):
    done = steps("no_process_madvise", *TWICE, batch=735)
    assert (done.said, done.counters["revocations_by_mprotect"]) == (["0", "0"], 0)


@native
@pytest.mark.parametrize("refusal", ["no_shared_memory", "no_mremap"])
def test_objects_get_private_pages_when_aliases_are_refused(steps, backend, refusal):
    done = steps(refusal, *TWICE, "grow_one", backend=backend)
    assert done.said == ["0", "0"]
    assert done.counters["unshared_objects"] > 3000


@native
@pytest.mark.parametrize("refusal", ["no_shared_memory", "no_mremap"])
def test_child_gets_private_pages_when_aliases_are_refused(steps, backend, refusal):
    done = steps(*TWICE, "allocate", refusal, "go_on_in_child", *TWICE, backend=backend)
    assert done.said == ["0"] * 5


@native
def test_markers_go_on_working_after_mlockall(steps, mode):
    done = steps("allocate", "lock_all", *TWICE, **mode)
    assert done.said == ["0", "0"]
    assert done.counters["revocations_by_mprotect"] <= 60  # Only the 60 private blocks may need it.


@native
@pytest.mark.usefixtures("views")
def test_aliases_do_not_count_as_locked_memory(steps, page):
    before, *_, after = steps("lock_all", "locked_kib", *TWICE * 3, "locked_kib").said
    assert (int(after) - int(before)) * 1024 < 1500 * page  # for 10,500 aliases


def test_heap_steps_around_the_programs_own_mappings(steps):
    mapped, intact = steps("map_ahead", *TWICE * 2, "grow_one", "count_own").said[-2:]
    assert int(mapped) >= 6
    assert intact == mapped


@native
def test_own_mappings_survive_reclaims_and_forks(steps, mode):
    names = ("map_ahead", *TWICE * 3, "allocate", "go_on_in_child", *TWICE, "count_own")
    *_, mapped, intact, _ = steps(*names, watermark=2000, **mode).said
    assert int(mapped) >= 6
    assert intact == mapped
