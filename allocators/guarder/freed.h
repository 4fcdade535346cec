/* The deallocation buffer, where one thread's freed slots of one size wait, first in first out.
 *
 * By default it is a queue of recycled chunks, so its memory follows the number of waiting slots.
 * The original's buffer is a ring with a fixed, very large capacity. Both of its ends only ever
 * advance, so every free touches eight new bytes until the ring has wrapped round. The free_buffer
 * option chooses between the two. */
#ifndef GUARDER_FREED_H
#define GUARDER_FREED_H

#include "toolkit/atomics.h"
#include "toolkit/queue.h"

/* A queue overflows when it holds this much memory and two chunks of slots more. */
#define KEPT_BYTES ((size_t)256 << 10)

/* In the order of the option. */
enum { QUEUE, RING };

typedef struct {
    size_t waiting;
    ab_queue queue;
    void **ring;   /* NULL while the queue is in use */
    size_t oldest; /* the index in the ring of the slot that has waited longest */
} freed_slots;

#pragma GCC visibility push(hidden)

void freed_init(void);
void freed_add_to_ring(freed_slots *self, ab_spares *spares, void *slot, unsigned shift);
void *freed_take_from_ring(freed_slots *self, unsigned shift);

/* These move a chunk of slots to and from the depot that all threads share. The second returns
 * whether any slot is waiting afterwards. */
void freed_donate(freed_slots *self, ab_spares *spares, unsigned shift);
bool freed_withdraw(freed_slots *self, ab_spares *spares, unsigned shift);

#pragma GCC visibility pop

static inline void freed_add(freed_slots *self, ab_spares *spares, void *slot, unsigned shift) {
    if (AB_UNLIKELY(ab_options.free_buffer == RING)) {
        freed_add_to_ring(self, spares, slot, shift);
        return;
    }
    self->waiting += ab_queue_add_back(&self->queue, spares, slot);
    if (AB_UNLIKELY(self->waiting > (KEPT_BYTES >> shift) + 2 * AB_CHUNK_SLOTS) &&
        !AB_SINGLE_THREADED) {
        freed_donate(self, spares, shift);
    }
}

/* A slot must be waiting. */
static inline char *freed_take(freed_slots *self, ab_spares *spares, unsigned shift) {
    self->waiting--;
    return AB_LIKELY(self->ring == NULL) ? ab_queue_take(&self->queue, spares)
                                         : freed_take_from_ring(self, shift);
}

#endif
