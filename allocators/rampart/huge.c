#include "huge.h"

#include <errno.h>
#include <sys/mman.h>

#define CAPACITY ((size_t)1 << 42)
#define STEP ((size_t)2 << 20) /* blocks start on a huge page */
#define LEAST_CIRCLE ((size_t)4096)
#define REST (LEAST_CIRCLE / 2)
#define TAKEN UINT64_MAX
#define MAX_GAP 8
/* Beyond this many, blocks are mapped end to end, so that the kernel merges their mappings. */
#define MAX_APART 4096

AB_COUNTER(huge_allocations);

/* One for each step of the circle. The first three fields describe a run that starts here. */
typedef struct {
    rp_extent extent;
    uint32_t steps;
    bool end_to_end;
    uint64_t free_from; /* the distance from which it may be used again, or TAKEN */
} step;

static ab_lock lock;
static ab_region addresses, table; /* `addresses` is only a range: nothing maps it as a whole */
static step *steps;
static _Atomic size_t circle;
static size_t cursor, live;
static uint64_t distance; /* steps handed out or skipped so far */

void rp_huge_init(void) {
    ab_lock_init(&lock);
    ab_region_open(&addresses, CAPACITY);
    ab_region_open(&table, addresses.capacity / STEP * sizeof(step) + ab_page_size);
    steps = (step *)table.base;
}

static char *start_of(const step *first) {
    return addresses.base + (size_t)(first - steps) * STEP;
}

/* Goes once round the circle for `count` steps in a row that are free at distance `now`. */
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
    cursor = circle;
    circle = wider;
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
        }
        distance += gap + count;
        first->steps = (uint32_t)count;
        first->end_to_end = end_to_end;
        live++;
    }
    ab_lock_release(&lock);
    return first;
}

static void vacate(step *first) {
    ab_lock_acquire(&lock);
    for (step *each = first; each < first + first->steps; each++) {
        each->free_from = ab_options.large_quarantine != 0 ? distance + REST : 0;
    }
    cursor = ab_options.large_quarantine != 0 ? cursor : 0;
    live--;
    ab_lock_release(&lock);
}

static size_t mapped_bytes(const step *first, size_t bytes) {
    return first->end_to_end ? first->steps * STEP : bytes;
}

/* Gives a run whose first `bytes` are mapped, and whose other pages are not accessible. */
static step *map_run(size_t bytes, size_t alignment, rp_entropy *entropy) {
    if (bytes >= addresses.capacity || alignment >= addresses.capacity) {
        return NULL;
    }
    for (;;) {
        step *first = reserve(bytes / STEP + 1, alignment, entropy);
        if (first == NULL) {
            return NULL;
        }
        char *start = start_of(first);
        size_t mapped = mapped_bytes(first, bytes);
        void *got = mapped == 0 ? start
                                : mmap(start, mapped, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (got == start) {
            if (ab_options.huge_pages) {
                madvise(start, mapped, MADV_HUGEPAGE);
            }
            if (mapped > bytes && ab_options.guards) {
                ab_guard(start + bytes, mapped - bytes);
            }
            return first;
        }
        if (got == MAP_FAILED) {
            vacate(first);
            return NULL;
        }
        munmap(got, mapped); /* something else lies there, so those steps stay taken */
    }
}

AB_SLOW void *rp_huge_allocate(size_t size, size_t alignment, rp_entropy *entropy) {
    int kept_errno = errno;
    step *first = map_run(ab_round_up(size, ab_page_size), alignment, entropy);
    errno = kept_errno;
    if (first == NULL) {
        return NULL;
    }
    ab_count(&huge_allocations, 1);
    char *block = start_of(first) + rp_offset_at_end(size, alignment);
    return rp_extent_begin(&first->extent, block, size, rp_random_word(entropy));
}

static size_t index_of(const void *address) {
    return ((uintptr_t)address - (uintptr_t)addresses.base) / STEP;
}

rp_extent *rp_huge_extent(const void *address) {
    return index_of(address) < circle ? &steps[index_of(address)].extent : NULL;
}

static size_t bytes_to_hold(const char *block, size_t size) {
    return ab_round_up((uintptr_t)block % STEP + size, ab_page_size);
}

AB_SLOW void rp_huge_release(void *block, rp_claim claim) {
    size_t size = rp_extent_end(rp_huge_extent(block), block, claim);
    if (size != AB_NOT_A_BLOCK) {
        step *first = &steps[index_of(block)];
        ab_unmap(start_of(first), mapped_bytes(first, bytes_to_hold(block, size)));
        vacate(first);
    }
}

/* Moves a mapping's pages to a longer run, and gives that. On failure nothing has changed. */
static step *move(step *from, size_t bytes, size_t new_bytes, rp_entropy *entropy) {
    step *to = map_run(new_bytes, STEP, entropy);
    if (to != NULL && mremap(start_of(from), bytes, new_bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
                             start_of(to)) == MAP_FAILED) {
        ab_unmap(start_of(to), mapped_bytes(to, new_bytes));
        vacate(to);
        return NULL;
    }
    return to;
}

AB_SLOW void *rp_huge_resize(char *block, size_t size, rp_entropy *entropy) {
    step *first = &steps[index_of(block)], *home = first;
    size_t old_size = first->extent.size;
    if (first->end_to_end || size < STEP || old_size < STEP) {
        return NULL;
    }
    int kept_errno = errno;
    size_t bytes = bytes_to_hold(block, old_size), new_bytes = bytes_to_hold(block, size);
    uint64_t secret = first->extent.secret;
    if (rp_extent_suspend(&first->extent, block, size) == AB_NOT_A_BLOCK) {
        return NULL;
    }
    if (new_bytes < bytes) {
        ab_unmap(start_of(first) + new_bytes, bytes - new_bytes);
    } else if (new_bytes > bytes && (new_bytes >= first->steps * STEP ||
                                     mremap(start_of(first), bytes, new_bytes, 0) == MAP_FAILED)) {
        home = move(first, bytes, new_bytes, entropy);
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
