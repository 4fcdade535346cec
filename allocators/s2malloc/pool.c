#include "pool.h"

#include "toolkit/prefault.h"

/* A map entry numbers sub-bags in 28 bits, and the smallest is one granule. */
#define POOL_CAPACITY ((size_t)1 << 40)
/* With random_layout off, a class takes this much of the pool at a time. */
#define CLASS_RANGE ((size_t)64 << 20)
/* A class that has used this many sub-bags beyond its candidates is busy enough to fault new ones
 * in at once. */
#define PREFAULT_AFTER 2
#define PREFAULT_LARGEST_SLOT 1024

AB_COUNTER(sub_bags);

struct s2_pool s2_pool;

static ab_lock lock;
static ab_region heap, map, records;
static uint64_t sub_bag_count;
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
    size_t offset = ab_round_up(s2_pool.extent, alignment);
    if (!ab_region_grow(&heap, offset + size) ||
        !ab_region_grow(&map, ((offset + size) >> S2_GRANULE_SHIFT) * sizeof(s2_granule))) {
        return SIZE_MAX;
    }
    s2_pool.extent = offset + size;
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
static char *place_sub_bag(unsigned class, size_t size, size_t alignment, uint32_t owner) {
    size_t offset = SIZE_MAX, padded = ab_round_up(size, alignment);
    ab_lock_acquire(&lock);
    if (ab_region_grow(&records, (sub_bag_count + 1) * S2_SUB_BAG_SLOTS * sizeof(s2_record))) {
        offset = ab_options.random_layout ? extend_pool(padded, alignment)
                                          : extend_class_range(class, padded, alignment);
    }
    uint64_t number = sub_bag_count;
    sub_bag_count += offset != SIZE_MAX;
    ab_lock_release(&lock);
    if (offset == SIZE_MAX) {
        return NULL;
    }
    s2_granule *entries = &s2_pool.map[offset >> S2_GRANULE_SHIFT];
    for (uint64_t i = 0; i < size >> S2_GRANULE_SHIFT; i++) {
        entries[i] = number << 36 | i << 24 | (uint64_t)owner << 8 | (class + 1);
    }
    ab_count(&sub_bags, 1);
    return heap.base + offset;
}

AB_SLOW static bool open_sub_bag(s2_cursor *cursor, unsigned class, ab_thread *thread) {
    size_t slot_size = s2_pool.classes[class].size, size = slot_size * S2_SUB_BAG_SLOTS;
    bool guarded = ab_random_below(&thread->rng, 100) < ab_options.guard_percent;
    size_t alignment = guarded ? ab_page_size : (size_t)1 << S2_GRANULE_SHIFT;
    char *start = place_sub_bag(class, size, alignment, thread->id);
    if (start == NULL) {
        return false;
    }
    *cursor = (s2_cursor){.next = start, .end = start + size, .carved = cursor->carved};
    /* Checking a fresh slot and then writing to it would otherwise fault each page in twice. */
    size_t ring_sub_bags = ((size_t)1 << ab_options.entropy_bits) / S2_SUB_BAG_SLOTS;
    if (slot_size <= PREFAULT_LARGEST_SLOT) {
        ab_prefault_if_busy(start, size, &cursor->carved, (ring_sub_bags + PREFAULT_AFTER) * size);
    }
    if (guarded) {
        uint32_t pages = (uint32_t)(ab_round_up(size, ab_page_size) / ab_page_size);
        cursor->guard = start + ab_random_below(&thread->rng, pages) * ab_page_size;
        ab_guard(cursor->guard, ab_page_size);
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
        cursor->next += size;
        if (cursor->guard == NULL || slot + size <= cursor->guard ||
            slot >= cursor->guard + ab_page_size) {
            return slot;
        }
    }
}
