/* Contiguous ranges that are mapped as they grow.
 *
 * Reserving terabytes up front fails under RLIMIT_AS, breaks programs that lower that limit later,
 * and takes seconds under an emulator. Regions instead share a zone that the kernel does not use by
 * itself: the last eighth but one of the address space. The kernel places mappings downwards from
 * the stack, and the program and its break lie below the zone. Growth never replaces a foreign
 * mapping: if one is in the way, the region is full. */
#include "core.h"

#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define CACHE_LINE 64
#define MIN_ZONE ((size_t)1 << 28)
#define SECOND_ZONE_SHARE 32
#define MIN_GROWTH ((size_t)1 << 20)
#define CHARGED_GROWTH ((size_t)128 << 10)
#define METADATA_CAPACITY ((size_t)1 << 40)

static ab_lock lock;
static uintptr_t zone_next, zone_end; /* the part of the zone that no region has yet */
static uintptr_t top;                 /* of the address space */
static bool in_second_zone;

static ab_region metadata;
static _Atomic size_t metadata_used;

static bool is_free(uintptr_t address) {
    bool free = ab_map_at((void *)address, ab_page_size);
    if (free) {
        munmap((void *)address, ab_page_size);
    }
    return free;
}

/* Looks for a zone below `high`, an address near the top of the address space. */
static bool choose_zone_below(uintptr_t high) {
    /* Keeping only the leading bits removes the kernel's randomisation, so that the seed option
     * alone decides addresses. */
    uintptr_t step = (uintptr_t)1 << (63 - __builtin_clzl(high) - 9);
    top = high & ~(step - 1);
    /* Sanitizers allow mappings only near the stack, so move closer until hints are honoured. */
    for (size_t size = top / 8; size >= MIN_ZONE; size /= 2) {
        zone_next = ab_round_up(top - 2 * size, AB_REGION_ALIGNMENT);
        zone_end = zone_next + size;
        if (is_free(zone_next)) {
            return true;
        }
    }
    return false;
}

static void choose_zone(void) {
    if (choose_zone_below(getauxval(AT_RANDOM))) { /* AT_RANDOM points into the main stack */
        return;
    }
    /* Nothing near the stack is free, so start from where the kernel places a mapping. */
    void *probe = ab_map(ab_page_size);
    ab_unmap(probe, probe != NULL ? ab_page_size : 0);
    if (probe == NULL || !choose_zone_below((uintptr_t)probe)) {
        ab_fail("no address space for the heap; raise the limit on virtual memory (ulimit -v)");
    }
}

/* A few regions can each take half of what is left, but many cannot. When the first zone is nearly
 * used up, further regions get small and nearly equal parts of a second one, which runs from one
 * eighth to five eighths of the address space. */
static void move_to_second_zone_if_short(void) {
    uintptr_t start = ab_round_up(top / 8, AB_REGION_ALIGNMENT);
    if (!in_second_zone && zone_end - zone_next < top / 8 / SECOND_ZONE_SHARE && is_free(start)) {
        in_second_zone = true;
        zone_next = start;
        zone_end = start + top / 2;
    }
}

/* Takes at most 1/share of what is left of the zone, after a random gap. */
static void open_region(ab_region *region, size_t capacity, size_t share) {
    move_to_second_zone_if_short();
    share = in_second_zone ? SECOND_ZONE_SHARE : share;
    size_t left = zone_end - zone_next;
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < capacity) {
        capacity = limit.rlim_cur;
    }
    if (capacity > left / share) {
        capacity = left / share;
    }
    uint64_t random;
    ab_secret(&random, sizeof random);
    size_t gap = 1 + random % (left / (in_second_zone ? 4 * share : 8) + 1);
    region->base = (char *)ab_round_up(zone_next + gap, AB_REGION_ALIGNMENT);
    region->capacity = capacity & ~(ab_page_size - 1);
    zone_next = (uintptr_t)region->base + region->capacity;
    if (zone_next >= zone_end) {
        ab_fail("too many regions for this address space");
    }
}

void ab_region_open(ab_region *region, size_t capacity) {
    AB_KEEP_ERRNO;
    open_region(region, capacity, 2);
}

static bool extend(ab_region *region, size_t end) {
    size_t mapped = region->mapped;
    end = end < region->capacity ? ab_round_up(end, ab_page_size) : region->capacity;
    if (!ab_map_at(region->base + mapped, end - mapped)) {
        return false;
    }
    region->mapped = end;
    return true;
}

AB_SLOW bool ab_region_grow(ab_region *region, size_t size) {
    if (size <= region->mapped || size > region->capacity) {
        return size <= region->capacity;
    }
    AB_KEEP_ERRNO;
    ab_lock_acquire(&lock);
    /* Grow ahead to save system calls, but not at the price of failing near a limit. */
    size_t ahead = ab_addresses_are_charged() ? CHARGED_GROWTH : size / 8 + MIN_GROWTH;
    bool grown = size <= region->mapped || extend(region, size + ahead) || extend(region, size);
    ab_lock_release(&lock);
    return grown;
}

AB_SLOW void *ab_metadata(size_t size) {
    size = ab_round_up(size, CACHE_LINE);
    size_t start = metadata_used;
    do {
        if (size > metadata.capacity || !ab_region_grow(&metadata, start + size)) {
            return NULL;
        }
    } while (!atomic_compare_exchange_weak(&metadata_used, &start, start + size));
    return metadata.base + start;
}

bool ab_is_metadata(const void *address) {
    return (uintptr_t)address - (uintptr_t)metadata.base < metadata.mapped;
}

void ab_regions_init(void) {
    ab_lock_init(&lock);
    choose_zone();
    open_region(&metadata, METADATA_CAPACITY, 8);
}
