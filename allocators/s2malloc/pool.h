/* The pool: sub-bags of 256 slots, of every size and thread, laid one after another.
 *
 * A sub-bag is a whole number of 4 KiB granules, whatever the page size. A map with an entry for
 * each granule leads from an address to its slot, and to that slot's record. The map and the
 * records have regions of their own, away from the heap. */
#ifndef S2_POOL_H
#define S2_POOL_H

#include "classes.h"
#include "toolkit/atomics.h"

#define S2_SUB_BAG_SLOTS 256
#define S2_GRANULE_SHIFT 12
#define S2_RECIPROCAL_SHIFT 40

/* A record holds the paper's bitmap and offset table in one word, so that one atomic step frees a
 * slot. It has one of three forms:
 *
 *     live    S2_LIVE  | offset / 16 << 17 | usable size
 *     freed   S2_FREED | offset / 16 << 17 | position of the free-block canary
 *     unused  0
 *
 * Two special positions say that the free is still under way, and that the slot is all zeros and
 * has given back what pages it can. */
typedef _Atomic uint32_t s2_record;
#define S2_LIVE (1U << 31)
#define S2_FREED (1U << 30)
#define S2_VALUE_MASK 0x1FFFFU
#define S2_UNSEALED (S2_VALUE_MASK - 1)
#define S2_RELEASED S2_VALUE_MASK
#define S2_OFFSET_BITS(offset) ((uint32_t)(offset) / 16 << 17)

/* A map entry is sub-bag << 36 | granule within it << 24 | owner << 8 | class + 1. It is 0 for a
 * granule that holds no slot yet. */
typedef uint64_t s2_granule;
_Static_assert(AB_MAX_THREADS <= 1 << 16, "an owner has 16 bits");

typedef struct {
    uint64_t reciprocal; /* exact for every offset in a sub-bag */
    uint64_t size;
} s2_geometry;

typedef struct s2_sub_bag {
    const struct s2_sub_bag *older; /* the owner's previous sub-bag of this class */
    char *start;
    size_t slot_size;
    s2_record *records;
} s2_sub_bag;

/* A thread's sub-bags of one class, and what is left of the newest. */
typedef struct {
    const s2_sub_bag *_Atomic newest;
    char *next, *end;
    char *usable_end; /* slots beyond this are not mapped yet */
    char *guard;      /* a page to step over, or NULL */
    size_t carved;    /* the bytes in all of the sub-bags */
} s2_cursor;

typedef struct {
    char *start;
    size_t size;
    s2_record *record;
    unsigned class;
    uint32_t owner;
} s2_slot;

#pragma GCC visibility push(hidden)

extern struct s2_pool {
    uintptr_t base;
    _Atomic size_t extent; /* the map covers every offset below this */
    s2_granule *map;
    s2_record *records;
    size_t largest_slot; /* below S2_LARGEST_SLOT where address space is short */
    s2_geometry classes[S2_CLASSES];
} s2_pool;

void s2_pool_init(void);

/* Returns a slot that has never been used, and so is all zeros, or NULL if the pool is full. */
char *s2_take_fresh(s2_cursor *cursor, unsigned class, ab_thread *thread);

/* Adds the slots of a cursor's sub-bags to `usage`. Any thread may call it. */
void s2_add_usage(const s2_cursor *cursor, ab_usage *usage);

#pragma GCC visibility pop

static inline s2_granule s2_granule_of(const void *address) {
    return s2_pool.map[((uintptr_t)address - s2_pool.base) >> S2_GRANULE_SHIFT];
}

static inline bool s2_pool_contains(const void *address) {
    return (uintptr_t)address - s2_pool.base <
               atomic_load_explicit(&s2_pool.extent, memory_order_acquire) &&
           s2_granule_of(address) != 0;
}

/* Returns the slot around an address, which the pool must contain. */
static inline s2_slot s2_locate(const void *address) {
    s2_granule granule = s2_granule_of(address);
    unsigned class = (uint8_t)granule - 1U;
    const s2_geometry *geometry = &s2_pool.classes[class];
    uint64_t in_sub_bag = (granule >> 12 & 0xFFF000) | ((uintptr_t)address & 0xFFF);
    uint64_t index = in_sub_bag * geometry->reciprocal >> S2_RECIPROCAL_SHIFT;
    return (s2_slot){
        .start = (char *)address - (in_sub_bag - index * geometry->size),
        .size = geometry->size,
        .record = &s2_pool.records[(granule >> 36) * S2_SUB_BAG_SLOTS + index],
        .class = class,
        .owner = (uint16_t)(granule >> 8),
    };
}

#endif
