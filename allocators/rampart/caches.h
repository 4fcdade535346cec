/* What each thread owns: a cache of free slots for each size class, and one quarantine for all
 * classes. Every slot that the thread frees goes through the quarantine before it is reused.
 *
 * Taking a slot from a cache and adding one to the quarantine need no lock. Everything else happens
 * between ab_idle_enter and ab_idle_leave, so that another thread can release the memory of one
 * that is idle. caches.c explains why that is safe while the owner is on a fast path. */
#ifndef RP_CACHES_H
#define RP_CACHES_H

#include "slabs.h"
#include "toolkit/idle.h"

#define RP_MOST_PREFETCHED ((size_t)1024)

/* A stack of slots in random order. */
typedef struct {
    rp_ticket *tickets;
    _Atomic int32_t count;
    _Atomic uint8_t low; /* the fast path leaves this many slots in the cache */
    uint8_t keep;
    uint8_t taken; /* the slots at the bottom that another thread has returned to their arena */
} rp_cache;

/* A ring of slots. Its positions only ever rise, and none is past `end`. */
typedef struct {
    rp_ticket *ring;
    size_t mask;
    _Atomic size_t end;
    ptrdiff_t credit; /* the charges that it can take before it must be tended */
    size_t oldest;
    size_t patrolled;   /* the slots before this position have had their early check */
    size_t parked;      /* the slots before this position are parked */
    size_t counted;     /* the slots before this position have been counted as growth */
    ptrdiff_t to_fill;  /* the charges that it lacks to be full of slots that are not parked */
    ptrdiff_t promised; /* the charges that it holds, plus the credit */
} rp_quarantine;

typedef struct {
    ab_thread thread;
    int64_t until_sample;
    rp_quarantine quarantine;
    rp_cache caches[RP_CLASSES];
    rp_entropy entropy;
    ab_activity activity;
    bool released; /* another thread has emptied the caches, and their counts are stale */
    rp_ticket storage[];
} rp_thread;

#pragma GCC visibility push(hidden)

/* Call after every lock of the heap has been initialised. */
void rp_caches_init(void);
/* Reseeds and reshuffles, for a new owner and in the child of a fork. Whatever was known of the
 * coming choices is then of no use. */
void rp_caches_start(rp_thread *self);
/* Returns every cached slot to its arena. */
void rp_caches_flush(rp_thread *self);
/* Does that, and also parks every slot in the quarantine. */
void rp_caches_trim(rp_thread *self);
void rp_caches_trim_all(void);
/* Refills a cache and takes a slot from it. Returns RP_NO_TICKET if memory has run out. */
rp_ticket rp_cache_refill_and_take(rp_thread *self, unsigned class);
void rp_quarantine_tend(rp_thread *self);

#pragma GCC visibility pop

/* Takes the top slot, unless the cache is low. The count must be stored before `low` is read. */
static inline bool rp_cache_take(rp_cache *cache, rp_ticket *ticket) {
    int32_t top = AB_LOAD(&cache->count) - 1;
    AB_STORE(&cache->count, top);
    atomic_signal_fence(memory_order_seq_cst);
    if (AB_UNLIKELY(top < AB_LOAD(&cache->low))) {
        AB_STORE(&cache->count, top + 1);
        return false;
    }
    /* The next slot will be read in full. The word before an empty stack is safe to read. */
    const rp_ticket *place = cache->tickets + top;
    __builtin_prefetch(rp_heap.base + rp_ticket_offset(place[-1]), 1);
    *ticket = *place;
    return true;
}

/* Fetches the rest of the slot that will be taken next. The processor finds the later lines of a
 * long slot by itself. */
static inline void rp_cache_prefetch(const rp_cache *cache, size_t stride) {
    const char *next = rp_heap.base + rp_ticket_offset(cache->tickets[AB_LOAD(&cache->count) - 1]);
    size_t length = stride < RP_MOST_PREFETCHED ? stride : RP_MOST_PREFETCHED;
    for (size_t offset = 64; offset < length + 64; offset += 128) {
        __builtin_prefetch(next + offset, 1);
        __builtin_prefetch(next + offset + 64, 1);
    }
}

static inline void rp_quarantine_add(rp_thread *self, rp_ticket ticket, ptrdiff_t charge) {
    rp_quarantine *quarantine = &self->quarantine;
    size_t end = AB_LOAD(&quarantine->end);
    quarantine->ring[end & quarantine->mask] = ticket;
    atomic_store_explicit(&quarantine->end, end + 1, memory_order_release);
    quarantine->credit -= charge;
    if (AB_UNLIKELY(quarantine->credit <= 0)) {
        rp_quarantine_tend(self);
    }
}

#endif
