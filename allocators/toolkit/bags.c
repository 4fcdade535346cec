/* Handing out bags, and carving them into slots between guard pages. */
#include "bags.h"

#include "prefault.h"

#define HEAP_CAPACITY ((size_t)1 << 43)
#define CONSTANT_CANARY 0x7B
/* Bags shrink until the address space holds this many, but not below the minimum. */
#define WANTED_BAGS 8192
#define MIN_BAG_SHIFT 18
/* A cursor that has carved this much is busy enough to fault its pages in ahead, in steps. */
#define PREFAULT_AFTER ((size_t)128 << 10)
#define PREFAULT_STEP ((size_t)64 << 10)

AB_COUNTER(bags_opened);

struct ab_bags ab_bags;

static ab_lock lock;
static ab_region heap;
static unsigned guard_percent;
static bool guards_apart;
static size_t buffered_slots;

void ab_bags_init(ab_bags_settings settings) {
    ab_lock_init(&lock);
    ab_region_open(&heap, HEAP_CAPACITY);
    while (settings.bag_shift > MIN_BAG_SHIFT &&
           heap.capacity >> settings.bag_shift < WANTED_BAGS) {
        settings.bag_shift--;
    }
    while (settings.largest_slot > (size_t)1 << (settings.bag_shift - 2) ||
           settings.largest_slot > heap.capacity / settings.largest_slot_count) {
        settings.largest_slot /= 2;
    }
    ab_bags.base = (uintptr_t)heap.base;
    ab_bags.bag_shift = settings.bag_shift;
    ab_bags.largest_slot = settings.largest_slot;
    ab_bags.table = ab_metadata((heap.capacity >> settings.bag_shift) * sizeof(ab_bag));
    if (ab_bags.table == NULL) {
        ab_fail("no memory for the table of bags; raise the limit on virtual memory (ulimit -v)");
    }
    if (settings.canary != AB_CANARY_OFF) {
        ab_bags.canary_size = 1;
        ab_bags.neighbours = settings.neighbours;
        ab_bags.canary = settings.canary == AB_CANARY_CONSTANT ? CONSTANT_CANARY : 0;
        while (ab_bags.canary == 0) {
            ab_secret(&ab_bags.canary, 1);
        }
    }
    guard_percent = settings.guard_percent;
    guards_apart = settings.guards_apart;
    buffered_slots = settings.buffered_slots;
}

static char *open_bag(unsigned shift, uint32_t owner) {
    size_t bag_size = (size_t)1 << ab_bags.bag_shift;
    char *bag = NULL;
    ab_lock_acquire(&lock);
    size_t offset = ab_bags.extent;
    if (ab_region_grow(&heap, offset + bag_size)) {
        /* The states of the neighbours that the first and last slots lack stay UNUSED. */
        char *states = ab_metadata((bag_size >> shift) + 2 * AB_MAX_NEIGHBOURS);
        if (states != NULL) {
            bag = heap.base + offset;
            uintptr_t shadow = (uintptr_t)states + AB_MAX_NEIGHBOURS - ((uintptr_t)bag >> shift);
            ab_bags.table[offset >> ab_bags.bag_shift] = (ab_bag){shadow, owner, shift};
            ab_bags.extent = offset + bag_size;
            ab_count(&bags_opened, 1);
        }
    }
    ab_lock_release(&lock);
    return bag;
}

/* Draws, unit by unit from the cursor, where the next guard is, and installs it at once: it must
 * be in place before the slot in front of it is handed out. */
static void place_next_guard(ab_cursor *cursor, size_t unit, ab_rng *rng) {
    char *guard = guard_percent != 0 ? cursor->next + (guards_apart ? unit : 0) : cursor->bag_end;
    while (guard < cursor->bag_end && ab_random_below(rng, 100) >= guard_percent) {
        guard += unit;
    }
    /* The next bag starts with a guard, so guards that keep apart avoid the last unit. */
    cursor->guard = guard + (guards_apart ? unit : 0) < cursor->bag_end ? guard : cursor->bag_end;
    if (cursor->guard != cursor->bag_end) {
        ab_guard(guard, unit);
    }
}

static bool move_to_new_bag(ab_cursor *cursor, unsigned shift, size_t unit, ab_thread *thread) {
    char *bag = open_bag(shift, thread->id);
    if (bag == NULL) {
        return false;
    }
    cursor->next = bag;
    cursor->bag_end = bag + ((size_t)1 << ab_bags.bag_shift);
    /* The guard between two bags is at the start of the second, where it shares a page table with
     * slots in use. */
    if (guard_percent != 0) {
        ab_guard(bag, unit);
        cursor->next += unit;
    }
    place_next_guard(cursor, unit, &thread->rng);
    return true;
}

AB_SLOW bool ab_cursor_advance(ab_cursor *cursor, unsigned shift, ab_thread *thread) {
    size_t slot_size = (size_t)1 << shift;
    size_t unit = slot_size > ab_page_size ? slot_size : ab_page_size;
    while (cursor->next == cursor->guard) {
        if (cursor->guard != cursor->bag_end) {
            cursor->next += unit;
            place_next_guard(cursor, unit, &thread->rng);
        } else if (!move_to_new_bag(cursor, shift, unit, thread)) {
            cursor->stop = cursor->next;
            return false;
        }
    }
    size_t span = (size_t)(cursor->guard - cursor->next);
    /* Where slots are smaller than a page, their canaries would touch every page anyway. */
    if (slot_size < ab_page_size) {
        span = span < PREFAULT_STEP ? span : PREFAULT_STEP;
        ab_prefault_if_busy(cursor->next, span, &cursor->carved,
                            PREFAULT_AFTER + (4 * buffered_slots << shift));
    }
    cursor->stop = cursor->next + span;
    return true;
}

/* For settings other than the default, and to name the slot whose canary has changed. */
AB_SLOW void ab_bags_check_slowly(char *slot, unsigned shift, const ab_slot_state *state) {
    if (ab_bags.canary_size == 0) {
        return;
    }
    ptrdiff_t reach = ab_bags.neighbours;
    for (ptrdiff_t distance = -reach; distance <= reach; distance++) {
        char *checked = slot + distance * ((ptrdiff_t)1 << shift);
        if ((distance == 0 || state[distance] == AB_SLOT_LIVE) &&
            AB_LOAD(ab_canary_of(checked, shift)) != ab_bags.canary) {
            ab_report(AB_HEAP_OVERFLOW, checked);
        }
    }
}
