/* Hands out bags, and carves them into slots between guard pages. */
#include "bags.h"

#include "holes.h"
#include "prefault.h"

#include <limits.h>

#define HEAP_CAPACITY ((size_t)1 << 43)
#define CONSTANT_CANARY 0x7B
/* The full size of a bag shrinks until the address space holds this many, but not below the
 * minimum. */
#define WANTED_BAGS 8192
#define MIN_BAG_SHIFT 18
/* A growing bag starts as one granule. That is 1/64 of the full size, and no less than the largest
 * page. Later bags are an eighth of all that their cursor has carved, which bounds the share of the
 * heap that is mapped and not yet used. */
#define GRANULES_PER_BAG_SHIFT 6
#define MIN_GRANULE_SHIFT 16
#define GROWTH_DIVISOR 8
/* No address starts a slot with this shift, so a free in a hole between bags is invalid. */
#define HOLE_SHIFT 63
#define MAP_AHEAD ((size_t)1 << 20)
/* A cursor that has carved this much is busy enough to fault its pages in ahead, in steps. */
#define PREFAULT_AFTER ((size_t)128 << 10)
#define PREFAULT_STEP ((size_t)64 << 10)

AB_COUNTER(bags_opened);

struct ab_bags ab_bags;

static ab_lock lock;
static ab_region heap, table;
static size_t next_start; /* the offset of the next bag; heap.mapped is never below it */

static size_t larger(size_t a, size_t b) {
    return a > b ? a : b;
}

static void fit_address_space(ab_bags_settings *settings) {
    while (settings->bag_shift > MIN_BAG_SHIFT &&
           heap.capacity >> settings->bag_shift < WANTED_BAGS) {
        settings->bag_shift--;
    }
    while (settings->largest_slot > (size_t)1 << (settings->bag_shift - 2) ||
           settings->largest_slot > heap.capacity / settings->largest_slot_count) {
        settings->largest_slot /= 2;
    }
}

static void choose_canary(ab_canary_kind kind) {
    ab_bags.canary_size = kind != AB_CANARY_OFF;
    ab_bags.canary = kind == AB_CANARY_CONSTANT ? CONSTANT_CANARY : 0;
    while (kind == AB_CANARY_RANDOM && ab_bags.canary == 0) {
        ab_secret(&ab_bags.canary, 1);
    }
}

void ab_bags_init(ab_bags_settings settings) {
    ab_lock_init(&lock);
    ab_idle_init((ab_idle_settings){
        .activity_offset = settings.owner_offset + offsetof(ab_bag_owner, activity),
        .release = ab_bags_release_pages,
        .automatic = settings.release_idle,
    });
    ab_big_init();
    ab_region_open(&heap, HEAP_CAPACITY);
    fit_address_space(&settings);
    choose_canary(settings.canary);
    settings.neighbours = settings.canary != AB_CANARY_OFF ? settings.neighbours : 0;
    settings.big_shift = settings.big_shift != 0 ? settings.big_shift : UINT_MAX;
    ab_bags.settings = settings;
    ab_bags.granule_shift = settings.bag_shift;
    if (settings.growing_bags) {
        bool long_enough = settings.bag_shift >= MIN_GRANULE_SHIFT + GRANULES_PER_BAG_SHIFT;
        ab_bags.granule_shift =
            long_enough ? settings.bag_shift - GRANULES_PER_BAG_SHIFT : MIN_GRANULE_SHIFT;
    }
    ab_region_open(&table,
                   (heap.capacity >> ab_bags.granule_shift) * sizeof(ab_bag) + ab_page_size);
    ab_bags.base = (uintptr_t)heap.base;
    ab_bags.table = (ab_bag *)table.base;
}

/* A guard is one page, or one slot where slots are larger. */
static size_t guard_unit(unsigned shift) {
    return larger((size_t)1 << shift, ab_page_size);
}

static bool is_mapped_by_slot(unsigned shift) {
    return ab_is_big(shift) && ab_bags.settings.unmap_big;
}

/* ab_region_grow would map ahead in proportion to the heap's extent, most of which may be holes. */
static bool map_up_to(size_t end) {
    if (end > heap.capacity || !ab_map_at(heap.base + heap.mapped, end - heap.mapped)) {
        return false;
    }
    heap.mapped = end;
    return true;
}

static size_t bag_alignment(unsigned shift) {
    return larger((size_t)1 << ab_bags.granule_shift, guard_unit(shift));
}

static size_t end_of_bag(size_t start, size_t size, unsigned shift) {
    return ab_round_up(start + size, bag_alignment(shift));
}

/* Prepares the addresses of the next bag. This moves next_start if the program has mapped something
 * in the way. */
static bool map_bag(size_t size, unsigned shift) {
    size_t end = end_of_bag(next_start, size, shift);
    if (is_mapped_by_slot(shift)) {
        ab_unmap(heap.base + next_start, heap.mapped - next_start);
        heap.mapped = next_start;
        return end <= heap.capacity;
    }
    size_t ahead = ab_addresses_are_charged() ? 0 : MAP_AHEAD;
    if (end <= heap.mapped || map_up_to(end + ahead) || map_up_to(end)) {
        return true;
    }
    size_t resumes = ab_step_over_obstacle(&heap, end_of_bag(0, size, shift), bag_alignment(shift));
    next_start = resumes != 0 ? resumes : next_start;
    return resumes != 0;
}

/* Adds a bag of at least `size` bytes to the end of the heap. The caller holds the lock. */
static const ab_bag_range *add_bag(size_t size, unsigned shift, ab_thread *thread) {
    if (!map_bag(size, shift)) {
        return NULL;
    }
    unsigned granule_shift = ab_bags.granule_shift;
    size_t start = next_start, end = end_of_bag(start, size, shift);
    if (!ab_region_grow(&table, (end >> granule_shift) * sizeof(ab_bag))) {
        return NULL;
    }
    /* The states follow the range. The first and last slots lack neighbours, so there are spare
     * states at both ends, which never become live. */
    size_t slots = (end >> shift) - (start >> shift);
    ab_bag_range *range = ab_metadata(sizeof *range + slots + (size_t)2 * AB_MAX_NEIGHBOURS);
    if (range == NULL) {
        return NULL;
    }
    ab_bag_owner *owner = ab_bag_owner_of(thread);
    *range = (ab_bag_range){owner->newest, heap.base + start, heap.base + end};
    uintptr_t shadow =
        (uintptr_t)(range + 1) + AB_MAX_NEIGHBOURS - ((ab_bags.base + start) >> shift);
    ab_bag entry = {shadow, thread->id, shift}, hole = {.shift = HOLE_SHIFT};
    for (size_t at = ab_bags.extent; at < end; at += (size_t)1 << granule_shift) {
        ab_bags.table[at >> granule_shift] = at >= start ? entry : hole;
    }
    heap.mapped = larger(heap.mapped, end);
    ab_bags.extent = next_start = end;
    owner->newest = range;
    ab_count(&bags_opened, 1);
    return range;
}

static size_t next_bag_size(const ab_cursor *cursor, unsigned shift) {
    size_t full = (size_t)1 << ab_bags.settings.bag_shift;
    if (!ab_bags.settings.growing_bags || is_mapped_by_slot(shift)) {
        return full;
    }
    size_t size = cursor->carved != 0 ? cursor->carved / GROWTH_DIVISOR
                                      : ab_bags.settings.buffered_slots << shift;
    size = larger(size, 2 * guard_unit(shift));
    return size < full ? size : full;
}

/* Draws, unit by unit from the cursor, where the next guard is. It is installed at once, because it
 * must be in place before the slot in front of it is handed out. */
static void place_next_guard(ab_cursor *cursor, unsigned shift, ab_rng *rng) {
    unsigned percent = ab_bags.settings.guard_percent;
    size_t unit = guard_unit(shift), gap = ab_bags.settings.guards_apart ? unit : 0;
    char *guard = percent != 0 ? cursor->next + gap : cursor->bag_end;
    while (guard < cursor->bag_end && ab_random_below(rng, 100) >= percent) {
        guard += unit;
    }
    /* The next bag starts with a guard, so guards that keep apart avoid the last unit. */
    if (guard + gap >= cursor->bag_end) {
        cursor->guard = cursor->bag_end;
        return;
    }
    cursor->guard = guard;
    if (is_mapped_by_slot(shift)) {
        AB_STORE(ab_state_of(ab_bag_of(guard), guard), AB_SLOT_GUARD);
    } else {
        ab_guard(guard, unit);
    }
}

static bool move_to_new_bag(ab_cursor *cursor, unsigned shift, ab_thread *thread) {
    ab_lock_acquire(&lock);
    const ab_bag_range *bag = add_bag(next_bag_size(cursor, shift), shift, thread);
    ab_lock_release(&lock);
    if (bag == NULL) {
        return false;
    }
    /* The guard between two bags is at the start of the second, where it shares a page table with
     * slots in use. It reaches to the first slot, and so absorbs the padding that aligns it. */
    bool guarded = ab_bags.settings.guard_percent != 0;
    cursor->next = (char *)ab_round_up((uintptr_t)bag->start + guarded, guard_unit(shift));
    cursor->bag_end = bag->end;
    if (is_mapped_by_slot(shift)) {
        /* This flag stops ab_big_activate from mapping anything before the first slot. */
        AB_STORE(ab_state_of(ab_bag_of(cursor->next), cursor->next) - 1, AB_SLOT_MAPPED);
    } else if (guarded) {
        ab_guard(bag->start, (size_t)(cursor->next - bag->start));
    }
    place_next_guard(cursor, shift, &thread->rng);
    return true;
}

AB_SLOW bool ab_cursor_advance(ab_cursor *cursor, unsigned shift, ab_thread *thread) {
    while (cursor->next == cursor->guard) {
        if (cursor->guard != cursor->bag_end) {
            cursor->next += guard_unit(shift);
            place_next_guard(cursor, shift, &thread->rng);
        } else if (!move_to_new_bag(cursor, shift, thread)) {
            cursor->stop = cursor->next;
            return false;
        }
    }
    size_t span = (size_t)(cursor->guard - cursor->next);
    /* Where slots are smaller than a page, their canaries would touch every page anyway. */
    if ((size_t)1 << shift < ab_page_size) {
        span = span < PREFAULT_STEP ? span : PREFAULT_STEP;
        ab_prefault_if_busy(cursor->next, span, &cursor->carved,
                            PREFAULT_AFTER + (4 * ab_bags.settings.buffered_slots << shift));
    } else {
        cursor->carved += span;
    }
    ab_idle_count_growth(thread, ab_is_big(shift) ? 0 : span);
    cursor->stop = cursor->next + span;
    return true;
}

static char *find_damage(char *slot, unsigned shift, const ab_slot_state *state) {
    ptrdiff_t reach = ab_bags.settings.neighbours;
    for (ptrdiff_t distance = -reach; distance <= reach; distance++) {
        char *checked = slot + distance * ((ptrdiff_t)1 << shift);
        if (state[distance] == AB_SLOT_LIVE &&
            AB_LOAD(ab_canary_of(checked, shift)) != ab_bags.canary) {
            return checked;
        }
    }
    return NULL;
}

/* Checks the canaries under settings other than the default, and names the slot that is damaged. */
AB_SLOW void ab_bags_check_slowly(char *slot, unsigned shift, const ab_slot_state *state) {
    if (ab_bags.canary_size == 0 || find_damage(slot, shift, state) == NULL) {
        return;
    }
    /* A neighbour may have been freed, and its page discarded by a sweep, between the reading of
     * its state and of its canary. A second look without sweeps tells that from real damage. */
    ab_idle_hold_sweeps();
    char *damaged = find_damage(slot, shift, state);
    ab_idle_allow_sweeps();
    if (damaged != NULL) {
        ab_report(AB_HEAP_OVERFLOW, damaged);
    }
}
