"""FreeGuard's own mechanisms, each with its option on and off."""

from collections import Counter

import pytest

# Bags shrink to fit the address space, of which qemu-user gives its guest only 39 bits.
full_sized_bags = pytest.mark.native


def bag_size(h):
    """A thread's bags are consecutive, so its first slots of two sizes are one bag apart."""
    return abs(h.malloc(200) - h.malloc(100))


@full_sized_bags
def test_bag_size_is_random_unless_set(heap):
    def sizes(**options):
        options |= {"list_bits": 0, "guard_percent": 0}
        return {bag_size(heap("freeguard", seed=seed, **options)) for seed in range(1, 25)}

    assert sizes(preset="paper") == {mib << 20 for mib in (4, 8, 16, 32)}
    assert sizes(preset="paper", bag_mib=8) == {8 << 20}
    assert sizes() == {kib << 10 for kib in (64, 128, 256, 512)}


@full_sized_bags
@pytest.mark.parametrize(("options", "pointers"), [({}, 4), ({"list_bits": 0}, 1)])
def test_fresh_slots_come_evenly_from_the_bump_pointers(heap, options, pointers):
    blocks = heap("freeguard", bag_mib=4, growing_bags=0, **options).many(40, 2000)
    shares = Counter(block >> 22 for block in blocks)
    assert len(shares) == pointers
    assert min(shares.values()) > 0.85 * len(blocks) / pointers
    for bag in shares:
        in_bag = [block for block in blocks if block >> 22 == bag]
        assert in_bag == sorted(in_bag)


def reuse_order(h, count):
    """The positions, in order of freeing, of the slots that then come back."""
    position = {block: i for i, block in enumerate(h.many(40, count))}
    for block in position:
        h.free(block)
    return [position.get(block) for block in h.many(40, count // 2)]


def test_a_list_is_first_in_first_out(heap):
    plain = {"list_bits": 0, "override": 0}
    assert reuse_order(heap("freeguard", **plain), 400) == list(range(200))
    assert reuse_order(heap("freeguard", fifo=0, **plain), 400) == list(range(399, 199, -1))


def test_freed_slots_are_spread_over_four_lists(heap):
    # An interleaving of four ascending lists needs exactly four ascending runs to cover it.
    tails = []
    for position in reuse_order(heap("freeguard", override=0), 2000):
        run = next((i for i, tail in enumerate(tails) if tail < position), len(tails))
        tails[run : run + 1] = [position]
    assert len(tails) == 4


@pytest.mark.parametrize(
    ("options", "rate"), [({}, 1 / 32), ({"override": 4}, 1 / 4), ({"override": 0}, 0)]
)
def test_one_allocation_in_w_is_fresh_although_freed_slots_wait(heap, options, rate):
    order = reuse_order(heap("freeguard", backlog_kib=0, **options), 16_000)
    assert order.count(None) / len(order) == pytest.approx(rate, rel=0.2)


def test_backlog_limit_keeps_a_churning_heap_level(heap):
    def slots_in_circulation(**options):
        h = heap("freeguard", **options)
        h.churn(1000, 200_000)
        seen = set()
        for _ in range(3000):
            seen.add(block := h.malloc(1000))
            h.free(block)
        return len(seen)

    assert slots_in_circulation() == 256
    assert slots_in_circulation(backlog_kib=0) == slots_in_circulation(preset="paper") == 3000


def test_slots_return_to_the_thread_that_owns_them(heap):
    h = heap("freeguard")
    blocks = set(h.many(40, 1000))
    with h.thread():
        for block in blocks:
            h.free(block)
        assert not blocks & set(h.many(40, 1000))
    assert blocks <= set(h.many(40, 2000))


def test_a_guard_separates_bags(heap):
    def guarded(**options):
        h = heap("freeguard", bag_mib=4, growing_bags=0, **options)
        return {not h.readable(block >> 22 << 22) for block in h.many(40, 50)}

    assert (guarded(), guarded(guard_percent=0)) == ({True}, {False})


@full_sized_bags
def test_objects_above_one_mib_are_mapped_directly(heap):
    h = heap("freeguard")
    in_bag, mapped = h.malloc((1 << 20) - 1), h.malloc(1 << 20)
    h.free(in_bag)
    h.free(mapped)
    assert (h.readable(in_bag), h.readable(mapped)) == (1, 0)
