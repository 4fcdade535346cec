#include "pool.h"

#include "toolkit/holes.h"
#include "toolkit/idle.h"
#include "toolkit/prefault.h"

/* A map entry numbers sub-bags in 28 bits, and the smallest is one granule. */
#define POOL_CAPACITY ((size_t)1 << 40)
/* With random_layout off, a class takes this much of the pool at a time. */
#define CLASS_RANGE ((size_t)64 << 20)
/* A class that has used this many sub-bags beyond its candidates is busy enough to fault new ones
 * in at once. */
#define PREFAULT_AFTER 2
#define PREFAULT_LARGEST_SLOT 1024
/* Filling the candidates uses up a sub-bag, and the first allocation then opens another for a
 * single slot. Large sub-bags beyond the candidates are therefore mapped in steps. */
#define STEPPED_FROM_SLOT 4096
#define SLOTS_PER_STEP 16

AB_COUNTER(sub_bags);

struct s2_pool s2_pool;

static ab_lock lock;
static ab_region heap, map, records;
static size_t pool_next; /* the offset of the first byte that the pool has not handed out */
static uint64_t sub_bag_count;
static _Atomic size_t partly_mapped;
static struct {
    size_t next, end;
} class_ranges[S2_CLASSES];

void s2_pool_init(void) {
    ab_lock_init(&lock);
    ab_region_open(&heap, POOL_CAPACITY);
    ab_region_open(&records, heap.capacity / 16 * sizeof(s2_record));
    ab_region_open(&map, (heap.capacity >> S2_GRANULE_SHIFT) * sizeof(s2_granule));
    s2_pool.base = (uintptr_t)heap.base;
    s2_pool.map = (s2_granule *)map.base;
    s2_pool.records = (s2_record *)records.base;
    for (unsigned class = 0; class < S2_CLASSES; class++) {
        uint64_t size = s2_slot_size(class);
        s2_pool.classes[class] =
            (s2_geometry){((uint64_t)1 << S2_RECIPROCAL_SHIFT) / size + 1, size};
    }
    /* Leave room for the candidates of every class in some dozens of threads. */
    size_t slots_per_class = ((size_t)1 << ab_options.entropy_bits) + S2_SUB_BAG_SLOTS;
    s2_pool.largest_slot = S2_LARGEST_SLOT;
    while (s2_pool.largest_slot > 1024 &&
           s2_pool.largest_slot * slots_per_class > heap.capacity / 256) {
        s2_pool.largest_slot /= 2;
    }
}

/* Returns the offset of `size` bytes at the end of the pool, or SIZE_MAX. */
static size_t extend_pool(size_t size, size_t alignment) {
    size_t offset = ab_round_up(pool_next, alignment);
    if (!ab_region_grow(&heap, offset + size)) {
        offset = ab_step_over_obstacle(&heap, size, ab_page_size);
        if (offset == 0) {
            return SIZE_MAX;
        }
        pool_next = offset; /* even if the map cannot grow, nothing may go in the hole */
    }
    if (!ab_region_grow(&map, ((offset + size) >> S2_GRANULE_SHIFT) * sizeof(s2_granule))) {
        return SIZE_MAX;
    }
    s2_pool.extent = pool_next = offset + size;
    return offset;
}

static size_t extend_class_range(unsigned class, size_t size, size_t alignment) {
    size_t offset = ab_round_up(class_ranges[class].next, alignment);
    if (offset + size > class_ranges[class].end) {
        offset = extend_pool(CLASS_RANGE, ab_page_size);
        if (offset == SIZE_MAX) {
            return SIZE_MAX;
        }
        class_ranges[class].end = offset + CLASS_RANGE;
    }
    class_ranges[class].next = offset + size;
    return offset;
}

/* The sub-bag starts at a multiple of `alignment`, and nothing else lies before the next one. */
static s2_sub_bag *place_sub_bag(unsigned class, size_t size, size_t alignment) {
    static s2_sub_bag *spare; /* kept from an attempt that found the pool full */
    s2_sub_bag *placed = NULL;
    size_t offset = SIZE_MAX, padded = ab_round_up(size, alignment);
    ab_lock_acquire(&lock);
    spare = spare != NULL ? spare : ab_metadata(sizeof *spare);
    if (spare != NULL &&
        ab_region_grow(&records, (sub_bag_count + 1) * S2_SUB_BAG_SLOTS * sizeof(s2_record))) {
        offset = ab_options.random_layout ? extend_pool(padded, alignment)
                                          : extend_class_range(class, padded, alignment);
    }
    if (offset != SIZE_MAX) {
        placed = spare;
        spare = NULL;
        *placed = (s2_sub_bag){.start = heap.base + offset,
                               .slot_size = size / S2_SUB_BAG_SLOTS,
                               .records = &s2_pool.records[sub_bag_count++ * S2_SUB_BAG_SLOTS]};
        ab_count(&sub_bags, 1);
    }
    ab_lock_release(&lock);
    return placed;
}

/* Enters the next part of the newest sub-bag, which is mapped, in the map, and installs the guard
 * if it lies there. */
static void make_usable(s2_cursor *cursor, char *end, unsigned class, ab_thread *thread) {
    const s2_sub_bag *sub_bag = cursor->newest;
    uint64_t number = (uint64_t)(sub_bag->records - s2_pool.records) / S2_SUB_BAG_SLOTS;
    s2_granule *entries = &s2_pool.map[(size_t)(sub_bag->start - heap.base) >> S2_GRANULE_SHIFT];
    uint64_t first = (uint64_t)(cursor->usable_end - sub_bag->start) >> S2_GRANULE_SHIFT;
    for (uint64_t i = first; i < (uint64_t)(end - sub_bag->start) >> S2_GRANULE_SHIFT; i++) {
        entries[i] = number << 36 | i << 24 | (uint64_t)thread->id << 8 | (class + 1);
    }
    if (cursor->guard != NULL && cursor->guard >= cursor->usable_end && cursor->guard < end) {
        ab_guard(cursor->guard, ab_page_size);
    }
    if (sub_bag->slot_size < ab_options.release_from) {
        ab_idle_count_growth(thread, (size_t)(end - cursor->usable_end));
    }
    cursor->usable_end = end;
}

/* Returns false if memory has run out. A large sub-bag is a whole number of pages, whatever the
 * page size. */
static bool map_next_step(s2_cursor *cursor, unsigned class, ab_thread *thread) {
    size_t step = ab_round_up(SLOTS_PER_STEP * s2_pool.classes[class].size, ab_page_size);
    size_t left = (size_t)(cursor->end - cursor->usable_end);
    step = step < left ? step : left;
    if (!ab_map_at(cursor->usable_end, step)) {
        /* If memory is not short, the program has mapped something here, and the rest is lost. */
        bool obstructed = ab_kernel_would_grant(step);
        cursor->end = obstructed ? cursor->next : cursor->end;
        return obstructed;
    }
    partly_mapped -= step == left;
    make_usable(cursor, cursor->usable_end + step, class, thread);
    return true;
}

AB_SLOW static bool open_sub_bag(s2_cursor *cursor, unsigned class, ab_thread *thread) {
    size_t slot_size = s2_pool.classes[class].size, size = slot_size * S2_SUB_BAG_SLOTS;
    size_t candidate_bytes = slot_size << ab_options.entropy_bits;
    bool guarded = ab_random_below(&thread->rng, 100) < ab_options.guard_percent;
    bool stepped = slot_size >= STEPPED_FROM_SLOT && cursor->carved + size > candidate_bytes &&
                   partly_mapped < ab_most_holes();
    size_t alignment = guarded || stepped ? ab_page_size : (size_t)1 << S2_GRANULE_SHIFT;
    s2_sub_bag *sub_bag = place_sub_bag(class, size, alignment);
    if (sub_bag == NULL) {
        return false;
    }
    char *start = sub_bag->start;
    sub_bag->older = cursor->newest;
    cursor->newest = sub_bag;
    cursor->next = cursor->usable_end = start;
    cursor->end = start + size;
    cursor->guard = NULL;
    if (guarded) {
        uint32_t pages = (uint32_t)(ab_round_up(size, ab_page_size) / ab_page_size);
        cursor->guard = start + ab_random_below(&thread->rng, pages) * ab_page_size;
    }
    /* Checking a fresh slot and then writing to it would otherwise fault each page in twice. */
    if (slot_size <= PREFAULT_LARGEST_SLOT) {
        ab_prefault_if_busy(start, size, &cursor->carved, candidate_bytes + PREFAULT_AFTER * size);
    } else {
        cursor->carved += size;
    }
    if (stepped && ab_try_unmap(start, size)) {
        partly_mapped++;
    } else {
        make_usable(cursor, cursor->end, class, thread);
    }
    return true;
}

char *s2_take_fresh(s2_cursor *cursor, unsigned class, ab_thread *thread) {
    size_t size = s2_pool.classes[class].size;
    for (;;) {
        if (cursor->next == cursor->end && !open_sub_bag(cursor, class, thread)) {
            return NULL;
        }
        char *slot = cursor->next;
        if (slot + size > cursor->usable_end) {
            if (!map_next_step(cursor, class, thread)) {
                return NULL;
            }
            continue;
        }
        cursor->next += size;
        if (cursor->guard == NULL || slot + size <= cursor->guard ||
            slot >= cursor->guard + ab_page_size) {
            return slot;
        }
    }
}

void s2_add_usage(const s2_cursor *cursor, ab_usage *usage) {
    for (const s2_sub_bag *sub_bag = cursor->newest; sub_bag != NULL; sub_bag = sub_bag->older) {
        for (size_t i = 0; i < S2_SUB_BAG_SLOTS; i++) {
            uint32_t record = AB_LOAD(&sub_bag->records[i]);
            if ((record & S2_LIVE) != 0) {
                usage->used_bytes += sub_bag->slot_size;
            } else if (record != 0 && (record & S2_VALUE_MASK) != S2_RELEASED) {
                usage->free_bytes += sub_bag->slot_size;
            }
        }
    }
}
