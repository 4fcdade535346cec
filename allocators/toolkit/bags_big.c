/* Big slots, which hold no memory while they are free.
 *
 * With the unmap_big setting they are mapped only while they are live, because a plugin may keep
 * thousands of free ones in reserve, and mapped addresses count against ulimit -d, strict
 * overcommit and mlockall. Each run of live slots is then a mapping of its own. When there are too
 * many runs, slots stay mapped and new ones are joined to the run before them.
 *
 * A big slot loses its canary when it is freed. One lock therefore covers every free, so that no
 * thread reads the canary of a neighbour whose memory is going away. */
#include "bags.h"
#include "holes.h"

static ab_lock lock;
static ptrdiff_t runs;

void ab_big_init(void) {
    ab_lock_init(&lock);
}

/* The live state has every flag. */
static bool is_mapped(const ab_slot_state *state) {
    return (AB_LOAD(state) & AB_SLOT_MAPPED) != 0;
}

static bool may_add_runs(ptrdiff_t count) {
    return count <= 0 || runs + count <= (ptrdiff_t)ab_most_holes();
}

static ptrdiff_t runs_added_by_mapping(const ab_slot_state *first, const ab_slot_state *last) {
    return 1 - is_mapped(first - 1) - is_mapped(last + 1);
}

/* The cursor has already passed the slots before this one, so their guards are known. */
static bool map_slot(char *slot, unsigned shift, ab_slot_state *state) {
    ab_slot_state *first = state;
    while (!may_add_runs(runs_added_by_mapping(first, state))) {
        first--;
    }
    char *start = slot - ((size_t)(state - first) << shift);
    size_t size = (size_t)1 << shift;
    if (!ab_map_at(start, (size_t)(slot - start) + size)) {
        return false;
    }
    runs += runs_added_by_mapping(first, state);
    for (; first != state; first++, start += size) {
        if (atomic_fetch_or(first, AB_SLOT_MAPPED) & AB_SLOT_GUARD) {
            ab_guard(start, size);
        }
    }
    return true;
}

AB_SLOW void *ab_big_activate(char *slot, unsigned shift, size_t bytes_to_zero) {
    ab_slot_state *state = ab_state_of(ab_bag_of(slot), slot);
    ab_lock_acquire(&lock);
    bool fresh = ab_bags.settings.unmap_big && !is_mapped(state);
    bool usable = !fresh || map_slot(slot, shift, state);
    if (usable) {
        ab_mark_live(slot, shift);
    }
    ab_lock_release(&lock);
    if (!usable) {
        return NULL;
    }
    return fresh ? slot : memset(slot, 0, bytes_to_zero);
}

static bool unmap_slot(char *slot, size_t size, ab_slot_state *state) {
    ptrdiff_t added = -runs_added_by_mapping(state, state);
    bool unmapped = may_add_runs(added) && ab_try_unmap(slot, size);
    if (unmapped) {
        runs += added;
    } else {
        AB_STORE(state, AB_SLOT_FREED | AB_SLOT_MAPPED);
    }
    return unmapped;
}

AB_SLOW bool ab_big_retire(const ab_bag *bag, char *block) {
    size_t size = (size_t)1 << bag->shift;
    ab_lock_acquire(&lock);
    int8_t seen = ab_bags_claim(bag, block);
    bool unmapped = seen == AB_SLOT_LIVE && ab_bags.settings.unmap_big &&
                    unmap_slot(block, size, ab_state_of(bag, block));
    ab_lock_release(&lock);
    if (!ab_bags_accept(block, seen)) {
        return false;
    }
    if (!unmapped) {
        ab_zero_pages(block, size);
    }
    return true;
}
