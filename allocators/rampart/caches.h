/* What each thread owns, and so uses without a lock: a shuffled stack of free slots for each class,
 * and one quarantine for all classes, which every slot that it frees goes through first. */
#ifndef RP_CACHES_H
#define RP_CACHES_H

#include "slabs.h"

typedef struct {
    rp_ticket *tickets; /* in random order; the last is the next to be used */
    uint32_t count;
    uint16_t low, keep;
} rp_cache;

/* A ring, with positions that only ever rise: oldest <= patrolled <= end. */
typedef struct {
    rp_ticket *ring;
    size_t mask, end;
    ptrdiff_t credit; /* charges that it can take before it must be tended */
    size_t oldest, patrolled;
    ptrdiff_t promised; /* the charges that it holds, plus the credit */
} rp_quarantine;

typedef struct {
    ab_thread thread;
    rp_quarantine quarantine;
    uint64_t until_sample;
    rp_cache caches[RP_CLASSES];
    rp_entropy entropy;
    rp_ticket storage[];
} rp_thread;

#pragma GCC visibility push(hidden)

void rp_caches_init(void);
/* For a new owner, and in the child of a fork: nothing about what comes next stays known. */
void rp_caches_start(rp_thread *self);
void rp_caches_flush(rp_thread *self);
/* False if the cache is empty and memory has run out. */
bool rp_cache_refill(rp_thread *self, unsigned class);
void rp_quarantine_tend(rp_thread *self);

#pragma GCC visibility pop

static inline rp_ticket rp_cache_pop(rp_cache *cache) {
    uint32_t top = --cache->count;
    /* The next slot will be read in full. The word before an empty stack is a valid one. */
    __builtin_prefetch(rp_heap.base + rp_ticket_offset(cache->tickets[(ptrdiff_t)top - 1]), 1);
    return cache->tickets[top];
}

static inline void rp_quarantine_add(rp_thread *self, rp_ticket ticket) {
    rp_quarantine *quarantine = &self->quarantine;
    quarantine->ring[quarantine->end++ & quarantine->mask] = ticket;
    quarantine->credit -= rp_classes[rp_ticket_class(ticket)].charge;
    if (AB_UNLIKELY(quarantine->credit <= 0)) {
        rp_quarantine_tend(self);
    }
}

#endif
