"""What happens at each limit that the manifest declares."""

import pytest


def test_fallback_says_once_that_it_has_stopped_revoking(run):
    done = run("aliases.c", "live", 3000, backend="mappings", max_mappings=900)
    assert (done.said[0], done.stderr.count("\n")) == ("3000", 1)
    assert "note: the budget of mappings for single objects has run out" in done.stderr
    assert done.counters["unprotected_objects"] >= 3000 - 600


def test_fallback_can_give_null_instead(run):
    done = run("aliases.c", "live", 3000, backend="mappings", max_mappings=900, at_limit="fail")
    assert (done.said[0], done.said[2], done.stderr) == ("600", "1", "")
    assert done.counters["unprotected_objects"] == 0


@pytest.mark.native
@pytest.mark.usefixtures("views")
def test_views_give_null_and_one_line_at_their_limit(run):
    done = run("aliases.c", "live", 100_000, max_mappings=100)
    assert (int(done.said[0]) < 100_000, done.said[2]) == (True, "1")
    assert done.stderr.count("\n") == 1
    assert done.counters["mappings_peak"] <= 100


@pytest.mark.native
@pytest.mark.usefixtures("views")
def test_shortage_of_mappings_starts_the_reclaimer_early(run):
    done = run("aliases.c", "survivors", 100_000, max_mappings=300)
    assert (done.said, done.stderr) == (["100000"], "")
    never = run("aliases.c", "survivors", 100_000, max_mappings=300, watermark=0)
    assert int(never.said[0]) < 100_000


@pytest.mark.native
def test_shortage_of_addresses_starts_the_reclaimer_or_gives_null(run):
    done = run("aliases.c", "survivors", 40_000, address_limit=64 << 20)
    assert (done.said, done.counters["reclaims"] > 0) == (["40000"], True)
    never = run("aliases.c", "survivors", 40_000, address_limit=64 << 20, watermark=0)
    assert (never.status, int(never.said[0]) < 40_000) == (0, True)


@pytest.mark.native
@pytest.mark.parametrize(
    ("obstacle", "watermark"),
    [("no_descriptors", 500), pytest.param("deaf_thread", 4000, marks=pytest.mark.full)],
)
def test_reclaimer_that_cannot_see_everything_says_so_and_reuses_nothing(run, obstacle, watermark):
    done = run("dangling.c", obstacle, 100, watermark=watermark)
    assert (done.status, done.said[0], done.stderr.count("\n")) == (0, "kept", 1)
    assert "note: the reclaimer could not" in done.stderr


@pytest.mark.native
def test_child_without_room_for_its_copy_ends_with_one_line(run):
    done = run("aliases.c", "fork_without_room", 1000)
    assert (done.said, done.stderr.count("\n")) == (["71"], 1)


@pytest.mark.native
def test_fork_on_a_stack_in_shared_pages_is_refused_in_one_line(run, page):
    assert run("aliases.c", "fork_on_heap_stack", 16 * page).said == ["0"]
    done = run("aliases.c", "fork_on_heap_stack", 2 * page)
    assert (done.status, done.said, done.stderr.count("\n")) == (71, [], 1)
