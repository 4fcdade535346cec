#include "caches.h"

#include "contents.h"
#include "holds.h"
#include "spares.h"
#include "sweep.h"

#define BLOCKED UINT8_MAX /* as `low`, this is above any count */
/* Only slow paths count as steps, so this is a few thousand calls to malloc and free. */
#define STEPS_PER_CHECKPOINT 256

static size_t budget, ring_size;

static size_t cache_size(const rp_class *class) {
    return class->keep != 0 ? class->keep : class->batch;
}

static size_t later_of(size_t one, size_t other) {
    return one > other ? one : other;
}

static inline void check_unwritten(char *base, rp_ticket ticket) {
    size_t class = rp_ticket_class(ticket);
    if (AB_LIKELY(class - 1 < RP_TINY_CLASSES)) {
        rp_check_unwritten(base + rp_ticket_offset(ticket), rp_tiny_stride(class));
    } else if (class != RP_EMPTY_CLASS) {
        rp_check_unwritten(base + rp_ticket_offset(ticket), rp_classes[class].stride);
    }
}

/* A slot may lie in its arena for good, so it is checked now, while it is still in the CPU cache.
 */
AB_SLOW __attribute__((flatten)) static void check_all_unwritten(const rp_ticket *tickets,
                                                                 size_t count) {
    char *base = rp_heap.base;
    const rp_ticket *end = rp_checks_freed ? tickets + count : tickets;
    for (; tickets < end; tickets++) {
        check_unwritten(base, *tickets);
    }
}

AB_SLOW static void spill(const rp_ticket *tickets, size_t count) {
    check_all_unwritten(tickets, count);
    rp_slots_return(tickets, count);
}

typedef enum { CHECK, PARK, UNPARK } parking;

/* Each of the three checks the slot, if its slab is still open. */
AB_SLOW static void with_parking(parking action, rp_ticket ticket) {
    rp_span *slab = rp_slab_of(ticket);
    unsigned arena = slab->arena;
    rp_arena_lock(arena);
    if (action == UNPARK) {
        rp_slab_unpark(slab, rp_ticket_index(ticket));
    } else {
        rp_slab_check(slab, rp_ticket_index(ticket));
    }
    if (action == PARK) {
        rp_slab_park(slab);
    }
    rp_arena_unlock(arena);
}

/* ---- Releasing the memory of an idle thread ----
 * The owner is kept out of its slow paths meanwhile, but it may be running the fast ones. */

/* rp_cache_take stores its count and then reads `low`. This does the opposite, with a barrier on
 * every processor in between. So either the count that is read here leaves out the slot that the
 * owner is taking, or the owner sees that it is blocked. Only the owner ever writes the count. */
static void take_caches(rp_thread *owner) {
    if (owner->released) {
        return;
    }
    for (rp_cache *cache = owner->caches; cache < owner->caches + RP_CLASSES; cache++) {
        AB_STORE(&cache->low, BLOCKED);
    }
    owner->released = true;
    if (&owner->thread != ab_current_thread && !ab_idle_barrier()) {
        return;
    }
    for (rp_cache *cache = owner->caches; cache < owner->caches + RP_CLASSES; cache++) {
        int32_t count = AB_LOAD(&cache->count);
        cache->taken = (uint8_t)(count > 0 ? count : 0);
        spill(cache->tickets, cache->taken);
    }
}

/* The slots keep their places in the ring, so being idle never hastens their reuse. */
static void park_quarantine(rp_quarantine *quarantine) {
    size_t end = atomic_load_explicit(&quarantine->end, memory_order_acquire);
    size_t next = ab_options.check_at_exit ? 0 : quarantine->parked;
    for (next = later_of(next, quarantine->oldest); next < end; next++) {
        with_parking(next < quarantine->parked ? CHECK : PARK,
                     quarantine->ring[next & quarantine->mask]);
    }
    quarantine->parked = quarantine->counted = end;
    quarantine->to_fill = (ptrdiff_t)budget;
}

static void release_thread(ab_thread *thread, ab_sweep *sweep) {
    (void)sweep; /* no live block is walked past, and ab_plugin_trim counts for itself */
    park_quarantine(&((rp_thread *)thread)->quarantine);
    take_caches((rp_thread *)thread);
    rp_slabs_trim_after(thread);
    rp_spares_trim();
}

AB_SLOW static void forget_taken_slots(rp_thread *self) {
    for (unsigned class = 0; class < RP_CLASSES; class++) {
        rp_cache *cache = &self->caches[class];
        int32_t left = AB_LOAD(&cache->count) - cache->taken;
        for (int32_t i = 0; i < left; i++) {
            cache->tickets[i] = cache->tickets[i + cache->taken];
        }
        cache->taken = 0;
        AB_STORE(&cache->count, left);
        AB_STORE(&cache->low, rp_classes[class].low);
    }
    self->released = false;
}

static inline void enter(rp_thread *self) {
    ab_idle_enter(&self->activity);
    if (AB_UNLIKELY(self->released)) {
        forget_taken_slots(self);
    }
}

static inline void leave(rp_thread *self) {
    ab_idle_leave(&self->activity);
}

void rp_caches_trim(rp_thread *self) {
    enter(self);
    release_thread(&self->thread, NULL);
    leave(self);
}

void rp_caches_trim_all(void) {
    /* This part works even where the barrier that other threads need is refused. */
    if (ab_current_thread != NULL) {
        rp_caches_trim((rp_thread *)ab_current_thread);
    }
    if (ab_thread_count() > 1 || ab_current_thread == NULL) {
        ab_idle_trim();
    }
}

/* ---- Caches ---- */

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
    ab_idle_init((ab_idle_settings){.activity_offset = offsetof(rp_thread, activity),
                                    .release = release_thread,
                                    .automatic = ab_options.release_idle,
                                    .steps_per_checkpoint = STEPS_PER_CHECKPOINT});
}

/* With a random depth up to `top`, this is one step of Fisher and Yates's shuffle, so a stack in
 * random order stays so. */
static inline void push(rp_ticket *tickets, size_t top, rp_ticket ticket, size_t depth) {
    tickets[top] = tickets[top - depth];
    tickets[top - depth] = ticket;
}

/* Pushes the tickets that lie from position `top` of a stack up to position `end`. */
static void shuffle_in(rp_ticket *tickets, uint32_t top, uint32_t end, rp_entropy *entropy) {
    size_t draws = entropy->left;
    for (; top < end; top++) {
        push(tickets, top, tickets[top], rp_choose_with(entropy, &draws, top + 1));
    }
    entropy->left = draws;
}

static void lay_out(rp_thread *self) {
    self->quarantine.ring = self->storage;
    self->quarantine.mask = ring_size - 1;
    self->quarantine.to_fill = (ptrdiff_t)budget;
    rp_ticket *next = self->storage + ring_size;
    for (unsigned class = 0; class < RP_CLASSES; class++) {
        rp_cache *cache = &self->caches[class];
        cache->tickets = next;
        cache->keep = rp_classes[class].keep;
        AB_STORE(&cache->low, rp_classes[class].low);
        next += cache_size(&rp_classes[class]);
    }
}

void rp_caches_start(rp_thread *self) {
    enter(self);
    if (self->quarantine.ring == NULL) {
        lay_out(self);
    }
    rp_entropy_seed(&self->entropy);
    for (rp_cache *cache = self->caches; cache < self->caches + RP_CLASSES; cache++) {
        shuffle_in(cache->tickets, 0, (uint32_t)AB_LOAD(&cache->count), &self->entropy);
    }
    leave(self);
}

AB_SLOW rp_ticket rp_cache_refill_and_take(rp_thread *self, unsigned class) {
    enter(self);
    rp_cache *cache = &self->caches[class];
    uint32_t count = (uint32_t)AB_LOAD(&cache->count);
    if (count <= rp_classes[class].low) {
        rp_ticket *space = cache->tickets + count;
        uint32_t added = (uint32_t)rp_slots_take(&self->thread, class, space, &self->entropy);
        /* An arena's slots are cold, and the processor cannot guess a random order. */
        for (size_t i = 0; i < added; i++) {
            __builtin_prefetch(rp_heap.base + rp_ticket_offset(space[i]), 1);
        }
        shuffle_in(cache->tickets, count, count + added, &self->entropy);
        count += added;
    }
    rp_ticket ticket = RP_NO_TICKET;
    if (count != 0) {
        ticket = cache->tickets[count - 1];
        AB_STORE(&cache->count, (int32_t)count - 1);
    }
    leave(self);
    return ticket;
}

void rp_caches_flush(rp_thread *self) {
    enter(self);
    for (rp_cache *cache = self->caches; cache < self->caches + RP_CLASSES; cache++) {
        spill(cache->tickets, (size_t)AB_LOAD(&cache->count));
        AB_STORE(&cache->count, 0);
    }
    leave(self);
}

/* ---- The quarantine ---- */

/* Slots on their way back to their arenas. */
typedef struct {
    rp_ticket tickets[RP_MAX_BATCH];
    size_t count;
} parcel;

static void send(parcel *leaving) {
    if (ab_options.sweep) {
        check_all_unwritten(leaving->tickets, leaving->count);
        rp_slots_hold(leaving->tickets, leaving->count);
    } else {
        spill(leaving->tickets, leaving->count);
    }
    leaving->count = 0;
}

static inline void add_to_parcel(parcel *leaving, rp_ticket ticket) {
    leaving->tickets[leaving->count++] = ticket;
    if (leaving->count == RP_MAX_BATCH) {
        send(leaving);
    }
}

/* Moves the oldest slots to their caches, until their charges make up the excess. Returns what is
 * left of the excess, which is zero or less.
 *
 * A slot of another arena is sent home. Reusing it here would leave two threads sharing cache lines
 * for good. A slot that must be held has no home, so it never goes straight back to a cache. */
AB_SLOW __attribute__((flatten)) static ptrdiff_t recycle(rp_thread *self, ptrdiff_t excess) {
    unsigned home = ab_options.sweep ? RP_ARENAS : rp_home_arena(&self->thread);
    const rp_ticket *ring = self->quarantine.ring;
    size_t oldest = self->quarantine.oldest, mask = self->quarantine.mask;
    size_t draws = self->entropy.left;
    parcel leaving;
    leaving.count = 0;
    while (excess > 0) {
        rp_ticket ticket = ring[oldest++ & mask];
        rp_cache *cache = &self->caches[rp_ticket_class(ticket)];
        excess -= rp_classes[rp_ticket_class(ticket)].charge;
        uint32_t count = (uint32_t)AB_LOAD(&cache->count);
        if (AB_UNLIKELY(rp_ticket_arena(ticket) != home || count >= cache->keep)) {
            if (rp_ticket_arena(ticket) != home || cache->keep == 0) {
                add_to_parcel(&leaving, ticket);
                continue;
            }
            count /= 2;
            spill(cache->tickets + count, count);
        }
        AB_STORE(&cache->count, (int32_t)count + 1);
        push(cache->tickets, count, ticket, rp_choose_with(&self->entropy, &draws, count + 1));
    }
    self->quarantine.oldest = oldest;
    self->entropy.left = draws;
    if (leaving.count != 0) {
        send(&leaving);
    }
    return excess;
}

/* A long stay in quarantine must not delay the report of a write, so each slot that stays is also
 * checked once on its way through. */
static void patrol(rp_quarantine *quarantine) {
    size_t next = later_of(quarantine->patrolled, quarantine->oldest);
    size_t newer = ab_options.patrol_after - 1;
    size_t end = later_of(AB_LOAD(&quarantine->end), newer) - newer;
    for (; next < quarantine->parked && next < end; next++) {
        with_parking(CHECK, quarantine->ring[next & quarantine->mask]);
    }
    while (next < end) { /* twice if the slots wrap round the ring */
        size_t first = next & quarantine->mask, to_wrap = quarantine->mask + 1 - first;
        size_t count = end - next < to_wrap ? end - next : to_wrap;
        check_all_unwritten(quarantine->ring + first, count);
        next += count;
    }
    quarantine->patrolled = next;
}

/* Large slots leave one at a time and find no others to mix with in their cache, so their order
 * must vary here. The oldest slot changes places with one from the oldest quarter. A parked slot
 * only changes places with another. */
static void stir(rp_quarantine *quarantine, rp_entropy *entropy) {
    size_t oldest = quarantine->oldest, choices = (AB_LOAD(&quarantine->end) - oldest + 3) / 4;
    if (quarantine->parked > oldest && quarantine->parked - oldest < choices) {
        choices = quarantine->parked - oldest;
    }
    size_t position = oldest + rp_choose(entropy, (uint32_t)choices);
    rp_ticket *first = &quarantine->ring[oldest & quarantine->mask];
    rp_ticket *other = &quarantine->ring[position & quarantine->mask], held = *first;
    *first = *other;
    *other = held;
}

/* A quarantine that is filling up keeps more and more memory from reuse. Counting that as growth
 * brings on a sweep even when threads only free their blocks and then go to sleep. */
AB_SLOW static void count_filling(rp_thread *self) {
    rp_quarantine *quarantine = &self->quarantine;
    size_t bytes = 0;
    for (; quarantine->counted < AB_LOAD(&quarantine->end); quarantine->counted++) {
        rp_ticket ticket = quarantine->ring[quarantine->counted & quarantine->mask];
        bytes += rp_classes[rp_ticket_class(ticket)].stride;
        quarantine->to_fill -= rp_classes[rp_ticket_class(ticket)].charge;
    }
    ab_idle_count_growth(&self->thread, bytes);
}

/* Lets the oldest slots go, to make room for the next 1/128 to 1/32 of the budget. Only frees move
 * the quarantine on, so no number of allocations brings a freed slot back. */
AB_SLOW __attribute__((flatten)) void rp_quarantine_tend(rp_thread *self) {
    enter(self);
    rp_quarantine *quarantine = &self->quarantine;
    if (AB_UNLIKELY(quarantine->to_fill > 0)) {
        count_filling(self);
    }
    /* A full ring with no credit would take one slot too many, so this must not round to zero. */
    ptrdiff_t credit = (ptrdiff_t)(budget * (64 - rp_choose(&self->entropy, 49)) / 2048);
    ptrdiff_t excess = quarantine->promised - quarantine->credit + credit - (ptrdiff_t)budget;
    if (excess > 0) {
        stir(quarantine, &self->entropy);
    }
    while (AB_UNLIKELY(quarantine->oldest < quarantine->parked) && excess > 0) {
        rp_ticket ticket = quarantine->ring[quarantine->oldest++ & quarantine->mask];
        excess -= rp_classes[rp_ticket_class(ticket)].charge;
        if (ab_options.sweep) {
            rp_slot_hold_parked(ticket);
        } else {
            with_parking(UNPARK, ticket);
        }
    }
    quarantine->promised = (ptrdiff_t)budget + recycle(self, excess);
    quarantine->credit = credit;
    if (rp_checks_freed && ab_options.patrol_after != 0) {
        patrol(quarantine);
    }
    leave(self);
    if (ab_options.sweep) {
        rp_sweep_tend();
    }
}
