#include "huge.h"

#include "density.h"
#include "holds.h"
#include "marks.h"
#include "pages.h"
#include "spares.h"

#include <errno.h>
#include <sys/mman.h>

#define CAPACITY ((size_t)1 << 42)
#define STEP RP_STEP
#define LEAST_CIRCLE ((size_t)4096)
#define REST (LEAST_CIRCLE / 2)
#define TAKEN UINT64_MAX
#define MAX_GAP 8
/* Beyond this many live blocks, runs are mapped whole and end to end, so that the kernel merges
 * their mappings. The unused tail of each run is then sealed to serve as its guard. */
#define MAX_APART 4096

AB_COUNTER(huge_allocations);

/* The record of one step. All but the last two fields describe the run that starts here, if one
 * does. */
typedef struct step {
    rp_extent extent;
    struct step *next_held;
    rp_label label;
    uint32_t steps;
    bool end_to_end;
    bool advised;  /* the block was given huge pages */
    uint8_t tail;  /* the ab_barrier over the unused pages of a run that is mapped end to end */
    uint32_t back; /* the distance to the first step of its latest run */
    uint64_t free_from; /* the distance from which it may be used again, or TAKEN */
} step;

struct rp_circle rp_circle;

static ab_lock lock;
static ab_region addresses, table; /* `addresses` is only a range, and is never mapped as a whole */
static step *steps;
static size_t circle;           /* its length in steps */
static step *newly_held, *held; /* lists of runs, from this epoch and from earlier ones */
static size_t cursor, live;
static uint64_t distance; /* steps handed out or skipped so far */

void rp_huge_init(void) {
    ab_lock_init(&lock);
    ab_region_open(&addresses, CAPACITY);
    ab_region_open(&table, addresses.capacity / STEP * sizeof(step) + ab_page_size);
    steps = (step *)table.base;
    rp_circle.base = addresses.base;
}

/* ---- The circle ---- */

static char *start_of(const step *first) {
    return addresses.base + (size_t)(first - steps) * STEP;
}

/* Searches the circle once for `count` steps in a row that are free at distance `now`. */
static step *search(size_t count, size_t alignment, uint64_t now) {
    for (size_t found = 0, left = circle != 0 ? circle + count : 0; left > 0; left--) {
        if (cursor >= circle) {
            cursor = found = 0;
        }
        step *next = &steps[cursor++];
        bool fits = found > 0 || (uintptr_t)start_of(next) % alignment == 0;
        found = fits && next->free_from <= now ? found + 1 : 0;
        if (found == count) {
            return next + 1 - count;
        }
    }
    return NULL;
}

static bool widen(size_t count) {
    size_t wider = circle + (4 * count > LEAST_CIRCLE ? 4 * count : LEAST_CIRCLE) + circle / 2;
    wider = wider < addresses.capacity / STEP ? wider : addresses.capacity / STEP;
    if (wider == circle || !ab_region_grow(&table, wider * sizeof(step))) {
        return false;
    }
    if (ab_options.sweep) {
        steps[0].free_from = TAKEN; /* A sweep would always find a pointer to it, in rp_circle. */
    }
    cursor = circle;
    circle = wider;
    rp_circle.bytes = wider * STEP;
    return true;
}

static step *reserve(size_t count, size_t alignment, rp_entropy *entropy) {
    ab_lock_acquire(&lock);
    bool end_to_end = live >= MAX_APART;
    size_t gap = end_to_end ? 0 : rp_choose(entropy, MAX_GAP);
    cursor += gap;
    step *first = search(count, alignment, distance);
    while (first == NULL && widen(count)) {
        first = search(count, alignment, distance);
    }
    /* Early reuse is better than failing with memory to spare. */
    first = first != NULL ? first : search(count, alignment, TAKEN - 1);
    if (first != NULL) {
        for (step *each = first; each < first + count; each++) {
            each->free_from = TAKEN;
            each->back = (uint32_t)(each - first);
        }
        distance += gap + count;
        first->steps = (uint32_t)count;
        first->end_to_end = end_to_end;
        first->advised = false;
        live++;
    }
    ab_lock_release(&lock);
    return first;
}

static void let_rest(step *first) {
    for (step *each = first; each < first + first->steps; each++) {
        each->free_from = ab_options.large_quarantine != 0 ? distance + REST : 0;
    }
    cursor = ab_options.large_quarantine != 0 ? cursor : 0;
}

static void vacate(step *first) {
    ab_lock_acquire(&lock);
    if (ab_options.sweep) {
        first->next_held = newly_held;
        newly_held = first;
        rp_held_bytes += first->steps * STEP / RP_HELD_PAGES_DISCOUNT;
    } else {
        let_rest(first);
    }
    live--;
    ab_lock_release(&lock);
}

void rp_huge_begin_epoch(void) {
    ab_lock_acquire(&lock);
    while (newly_held != NULL) {
        step *first = newly_held;
        newly_held = first->next_held;
        first->next_held = held;
        held = first;
    }
    ab_lock_release(&lock);
}

void rp_huge_judge(bool complete) {
    ab_lock_acquire(&lock);
    for (step **link = &held; complete && *link != NULL;) {
        step *first = *link;
        if (rp_is_marked(start_of(first), first->steps * STEP)) {
            link = &first->next_held;
        } else {
            *link = first->next_held;
            let_rest(first);
        }
    }
    ab_lock_release(&lock);
}

/* ---- Mapping ---- */

static size_t mapped_bytes(const step *first, size_t bytes) {
    return first->end_to_end ? first->steps * STEP : bytes;
}

static void seal_tail(step *first, size_t bytes) {
    size_t tail = mapped_bytes(first, bytes) - bytes;
    first->tail =
        tail != 0 && ab_options.guards ? ab_seal(start_of(first) + bytes, tail) : AB_NO_BARRIER;
}

/* Returns a run that is long enough for `room` bytes and a guard, with its first `bytes` mapped. */
static step *map_run(size_t bytes, size_t room, size_t alignment, int protection,
                     rp_entropy *entropy) {
    if (room >= addresses.capacity || alignment >= addresses.capacity) {
        return NULL;
    }
    for (;;) {
        step *first = reserve(room / STEP + 1, alignment, entropy);
        if (first == NULL) {
            return NULL;
        }
        size_t mapped = mapped_bytes(first, bytes);
        rp_opening outcome = mapped != 0 ? rp_map(start_of(first), mapped, protection) : RP_OPENED;
        if (outcome == RP_OPENED) {
            return first;
        }
        if (outcome == RP_NO_MEMORY) {
            vacate(first);
            return NULL;
        }
        /* The program has a mapping of its own there, so those steps stay taken. */
    }
}

/* A block keeps its offset in its first page as it grows, so its room needs one page more. */
static size_t bytes_for_room(size_t size, size_t room) {
    return ab_round_up(room, ab_page_size) + (room > size ? ab_page_size : 0);
}

AB_SLOW void *rp_huge_allocate(size_t size, size_t room, size_t alignment, rp_entropy *entropy) {
    size_t bytes = ab_round_up(size, ab_page_size);
    step *first =
        map_run(bytes, bytes_for_room(size, room), alignment, PROT_READ | PROT_WRITE, entropy);
    if (first == NULL) {
        return NULL;
    }
    /* Advice would keep the kernel from merging the mappings that lie end to end. */
    if (!first->end_to_end) {
        if (!rp_spares_give_pages(NULL, start_of(first), bytes)) {
            vacate(first);
            return NULL;
        }
        first->advised = rp_density_advise(start_of(first), bytes);
    }
    seal_tail(first, bytes);
    ab_count(&huge_allocations, 1);
    char *block = start_of(first) + rp_offset_at_end(size, alignment);
    return rp_extent_begin(&first->extent, block, size, rp_random_word(entropy));
}

static size_t index_of(const void *address) {
    return ((uintptr_t)address - (uintptr_t)addresses.base) / STEP;
}

rp_extent *rp_huge_extent(const void *address) {
    return rp_huge_may_hold(address) ? &steps[index_of(address)].extent : NULL;
}

rp_label *rp_huge_label(const void *block) {
    return &steps[index_of(block)].label;
}

bool rp_huge_table_lies_at(const void *address) {
    return (uintptr_t)address - (uintptr_t)table.base < table.mapped;
}

rp_extent *rp_huge_extent_holding(const void *address) {
    size_t index = index_of(address);
    step *first = rp_huge_may_hold(address) ? &steps[index - steps[index].back] : NULL;
    return first != NULL && first->back == 0 && first->steps > steps[index].back ? &first->extent
                                                                                 : NULL;
}

AB_SLOW void rp_huge_release(void *block, rp_claim claim) {
    rp_extent *extent = rp_huge_extent(block);
    uint64_t random = extent != NULL ? extent->secret : 0;
    size_t size = rp_extent_end(extent, block, claim);
    if (size == AB_NOT_A_BLOCK) {
        return;
    }
    step *first = &steps[index_of(block)];
    size_t bytes = rp_bytes_to_hold(block, size), mapped = mapped_bytes(first, bytes);
    bool filled = rp_density_learn(start_of(first), bytes, first->advised, random);
    /* Huge pages are resident however little was used, and their advice would move with them. */
    bool may_keep =
        !first->end_to_end &&
        (!first->advised || (filled && rp_density_withdraw_advice(start_of(first), bytes)));
    if (first->tail == AB_BY_PROTECTION) { /* this returns its guard to the budget */
        ab_unseal(start_of(first) + bytes, mapped - bytes, AB_BY_PROTECTION);
    }
    if (!may_keep || !rp_spares_take_pages(NULL, start_of(first), bytes, ~random)) {
        ab_unmap(start_of(first), mapped);
    }
    vacate(first);
}

void rp_huge_usage(ab_usage *usage) {
    for (size_t index = 0; index < rp_circle.bytes / STEP; index++) {
        size_t bytes = rp_extent_page_bytes(&steps[index].extent);
        usage->mapped_bytes += bytes;
        usage->mapped_blocks += bytes != 0;
    }
}

/* ---- Resizing ---- */

/* Markers can be lifted page by page, but protection counts against the budget as a whole. */
static bool unseal_more(step *first, size_t bytes, size_t new_bytes) {
    if (first->tail != AB_BY_PROTECTION) {
        return ab_unseal(start_of(first) + bytes, new_bytes - bytes, first->tail);
    }
    if (!ab_unseal(start_of(first) + bytes, first->steps * STEP - bytes, AB_BY_PROTECTION)) {
        return false;
    }
    seal_tail(first, new_bytes);
    return true;
}

/* mremap carries the advice on huge pages over to the new pages. A sandbox may refuse it. */
static bool extend(step *first, size_t bytes, size_t new_bytes) {
    if (new_bytes >= first->steps * STEP) {
        return false;
    }
    if (first->end_to_end) {
        return unseal_more(first, bytes, new_bytes);
    }
    char *start = start_of(first);
    return mremap(start, bytes, new_bytes, 0) != MAP_FAILED ||
           rp_map(start + bytes, new_bytes - bytes, PROT_READ | PROT_WRITE) == RP_OPENED;
}

/* Moves a block's pages to a longer run, and returns that. On failure nothing has changed. The
 * mapping that holds the place meanwhile is inaccessible, so that it is not charged as memory. */
static step *move(step *from, size_t bytes, size_t new_bytes, rp_entropy *entropy) {
    step *to = map_run(new_bytes, ab_growth_room(new_bytes), STEP, PROT_NONE, entropy);
    to = to != NULL ? to : map_run(new_bytes, new_bytes, STEP, PROT_NONE, entropy);
    if (to == NULL) {
        return NULL;
    }
    size_t mapped = mapped_bytes(to, new_bytes);
    if (mremap(start_of(from), bytes, mapped, MREMAP_MAYMOVE | MREMAP_FIXED, start_of(to)) ==
        MAP_FAILED) {
        ab_unmap(start_of(to), mapped);
        vacate(to);
        return NULL;
    }
    seal_tail(to, new_bytes);
    to->advised = from->advised;
    return to;
}

AB_SLOW void *rp_huge_resize(char *block, size_t size, rp_entropy *entropy) {
    step *first = &steps[index_of(block)], *home = first;
    size_t old_size = first->extent.size;
    size_t bytes = rp_bytes_to_hold(block, old_size), new_bytes = rp_bytes_to_hold(block, size);
    /* A block is copied if it shrinks to a small size, or if it shrinks in a run that must stay
     * mapped end to end. An empty block has no mapping to resize. */
    if (old_size == 0 || (new_bytes < bytes && (first->end_to_end || size < STEP / 8))) {
        return NULL;
    }
    uint64_t secret = first->extent.secret;
    if (rp_extent_suspend(&first->extent, block, size) == AB_NOT_A_BLOCK) {
        return NULL;
    }
    int kept_errno = errno;
    if (new_bytes < bytes) {
        ab_unmap(start_of(first) + new_bytes, bytes - new_bytes);
    } else if (new_bytes > bytes && !extend(first, bytes, new_bytes)) {
        bool movable = !first->end_to_end && rp_is_unconfined(start_of(first));
        home = movable ? move(first, bytes, new_bytes, entropy) : NULL;
    }
    errno = kept_errno;
    if (home == NULL) {
        rp_extent_begin(&first->extent, block, old_size, secret);
        return NULL;
    }
    if (home != first) {
        vacate(first);
    }
    return rp_extent_begin(&home->extent, start_of(home) + (uintptr_t)block % STEP, size, secret);
}
