#include "caches.h"

#include "contents.h"

static size_t budget, ring_size;

static unsigned home_arena(const rp_thread *self) {
    return self->thread.id % RP_ARENAS;
}

static size_t cache_size(const rp_class *class) {
    return class->keep != 0 ? class->keep : class->batch;
}

void rp_caches_init(void) {
    budget = ab_options.quarantine_kib << 10;
    ring_size = 1;
    while (ring_size * RP_MIN_CHARGE < budget) {
        ring_size *= 2;
    }
    size_t tickets = ring_size;
    for (unsigned class = 0; class < RP_CLASSES; class++) {
        tickets += cache_size(&rp_classes[class]);
    }
    ab_threads_enable(sizeof(rp_thread) + tickets * sizeof(rp_ticket));
}

/* One step of Fisher and Yates's shuffle: a stack in random order stays so. */
static inline void push(rp_cache *cache, rp_ticket ticket, rp_entropy *entropy) {
    uint32_t top = cache->count++, place = top - rp_choose(entropy, top + 1);
    cache->tickets[top] = cache->tickets[place];
    cache->tickets[place] = ticket;
}

static void shuffle_in(rp_cache *cache, size_t count, rp_entropy *entropy) {
    while (count-- > 0) {
        push(cache, cache->tickets[cache->count], entropy);
    }
}

void rp_caches_start(rp_thread *self) {
    rp_entropy_seed(&self->entropy);
    self->quarantine.ring = self->storage;
    self->quarantine.mask = ring_size - 1;
    rp_ticket *next = self->storage + ring_size;
    for (unsigned index = 0; index < RP_CLASSES; index++) {
        const rp_class *class = &rp_classes[index];
        size_t count = self->caches[index].count;
        self->caches[index] = (rp_cache){next, 0, class->low, class->keep};
        shuffle_in(&self->caches[index], count, &self->entropy);
        next += cache_size(class);
    }
}

AB_SLOW bool rp_cache_refill(rp_thread *self, unsigned class) {
    rp_cache *cache = &self->caches[class];
    rp_ticket *space = cache->tickets + cache->count;
    size_t count = rp_slots_take(home_arena(self), class, space, &self->entropy);
    /* An arena's slots are cold, and the hardware cannot guess a random order. */
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(rp_heap.base + rp_ticket_offset(space[i]), 1);
    }
    shuffle_in(cache, count, &self->entropy);
    return cache->count != 0;
}

static inline void check_unwritten(rp_ticket ticket) {
    char *block = rp_heap.base + rp_ticket_offset(ticket);
    unsigned class = rp_ticket_class(ticket);
    if (class != RP_EMPTY_CLASS && !rp_slot_is_zero(block, rp_classes[class].stride)) {
        ab_report(AB_WRITE_AFTER_FREE, block);
    }
}

/* A slot may lie in its arena for good, so it is checked now, while it is still in cache. */
AB_SLOW static void spill(const rp_ticket *tickets, size_t count) {
    for (size_t i = 0; rp_checks_freed && i < count; i++) {
        check_unwritten(tickets[i]);
    }
    rp_slots_return(tickets, count);
}

void rp_caches_flush(rp_thread *self) {
    for (rp_cache *cache = self->caches; cache < self->caches + RP_CLASSES; cache++) {
        spill(cache->tickets, cache->count);
        cache->count = 0;
    }
}

/* Slots on their way back to arenas. */
typedef struct {
    rp_ticket tickets[RP_MAX_BATCH];
    size_t count;
} parcel;

/* Reusing another arena's slots would leave two threads sharing cache lines for good. */
static inline void recycle(rp_thread *self, rp_ticket ticket, parcel *leaving) {
    rp_cache *cache = &self->caches[rp_ticket_class(ticket)];
    if (rp_span_at(rp_ticket_offset(ticket))->arena != home_arena(self) || cache->keep == 0) {
        leaving->tickets[leaving->count++] = ticket;
        if (leaving->count == RP_MAX_BATCH) {
            spill(leaving->tickets, leaving->count);
            leaving->count = 0;
        }
        return;
    }
    if (AB_UNLIKELY(cache->count == cache->keep)) {
        cache->count /= 2;
        spill(cache->tickets + cache->count, cache->count);
    }
    push(cache, ticket, &self->entropy);
}

/* A long stay must not mean a late alarm, so a slot that stays is checked once on its way. */
static void patrol(rp_quarantine *quarantine) {
    size_t next =
        quarantine->patrolled > quarantine->oldest ? quarantine->patrolled : quarantine->oldest;
    for (; next + ab_options.patrol_after <= quarantine->end; next++) {
        check_unwritten(quarantine->ring[next & quarantine->mask]);
    }
    quarantine->patrolled = next;
}

/* Large slots leave one at a time and find no others to mix with, so the order must vary here. */
static void stir(rp_quarantine *quarantine, rp_entropy *entropy) {
    size_t quarter = (quarantine->end - quarantine->oldest + 3) / 4;
    size_t position = quarantine->oldest + rp_choose(entropy, (uint32_t)quarter);
    rp_ticket *first = &quarantine->ring[quarantine->oldest & quarantine->mask];
    rp_ticket *other = &quarantine->ring[position & quarantine->mask], held = *first;
    *first = *other;
    *other = held;
}

/* Lets the oldest slots go, to make room for the next 1/128 to 1/32 of the budget. Only frees move
 * the quarantine on, so no number of allocations brings a freed slot back. */
AB_SLOW __attribute__((flatten)) void rp_quarantine_tend(rp_thread *self) {
    rp_quarantine *quarantine = &self->quarantine;
    ptrdiff_t credit = (ptrdiff_t)(budget / 2048 * (64 - rp_choose(&self->entropy, 49)));
    ptrdiff_t promised = quarantine->promised - quarantine->credit + credit;
    size_t oldest = quarantine->oldest;
    if (promised > (ptrdiff_t)budget) {
        stir(quarantine, &self->entropy);
    }
    parcel leaving;
    leaving.count = 0;
    while (promised > (ptrdiff_t)budget) {
        rp_ticket ticket = quarantine->ring[oldest++ & quarantine->mask];
        promised -= rp_classes[rp_ticket_class(ticket)].charge;
        recycle(self, ticket, &leaving);
    }
    if (leaving.count != 0) {
        spill(leaving.tickets, leaving.count);
    }
    quarantine->oldest = oldest;
    quarantine->promised = promised;
    quarantine->credit = credit;
    if (rp_checks_freed && ab_options.patrol_after != 0) {
        patrol(quarantine);
    }
}
