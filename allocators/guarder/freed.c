#include "freed.h"

/* The original's ring holds a sixteenth of the slots of an 8 GiB bag. */
#define RING_COVERS ((size_t)512 << 20)
/* It shares the surplus of a full ring only for slots of 16 and 32 bytes. */
#define LARGEST_SHARED_RING_SHIFT 5
#define SHIFTS 64

/* Each size has a list of full chunks, oldest first. */
typedef struct {
    ab_chunk *first, *last;
} depot;

static ab_lock lock;
static depot depots[SHIFTS];

void freed_init(void) {
    ab_lock_init(&lock);
}

static size_t ring_capacity(unsigned shift) {
    return RING_COVERS >> shift;
}

void *freed_take_from_ring(freed_slots *self, unsigned shift) {
    return self->ring[self->oldest++ & (ring_capacity(shift) - 1)];
}

/* The queue serves for as long as there is no address space for a ring. */
void freed_add_to_ring(freed_slots *self, ab_spares *spares, void *slot, unsigned shift) {
    size_t capacity = ring_capacity(shift);
    if (self->ring == NULL && self->queue.back == NULL) {
        self->ring = (void **)ab_map(ab_round_up(capacity * sizeof(void *), ab_page_size));
    }
    if (self->ring == NULL) {
        self->waiting += ab_queue_add_back(&self->queue, spares, slot);
        return;
    }
    if (self->waiting == capacity && shift <= LARGEST_SHARED_RING_SHIFT) {
        for (size_t i = 0; i < capacity / 2 / AB_CHUNK_SLOTS; i++) {
            freed_donate(self, spares, shift);
        }
    }
    /* As in the original, a slot that finds the ring full is never used again. */
    if (self->waiting < capacity) {
        self->ring[(self->oldest + self->waiting++) & (capacity - 1)] = slot;
    }
}

AB_SLOW void freed_donate(freed_slots *self, ab_spares *spares, unsigned shift) {
    ab_chunk *chunk = ab_chunk_take(spares);
    if (chunk == NULL) {
        return;
    }
    chunk->next = NULL;
    for (size_t i = 0; i < AB_CHUNK_SLOTS; i++) {
        chunk->slots[i] = freed_take(self, spares, shift);
    }
    depot *shared = &depots[shift];
    ab_lock_acquire(&lock);
    *(shared->first != NULL ? &shared->last->next : &shared->first) = chunk;
    shared->last = chunk;
    ab_lock_release(&lock);
}

bool freed_withdraw(freed_slots *self, ab_spares *spares, unsigned shift) {
    depot *shared = &depots[shift];
    ab_lock_acquire(&lock);
    ab_chunk *chunk = shared->first;
    if (chunk != NULL) {
        shared->first = chunk->next;
    }
    ab_lock_release(&lock);
    if (chunk == NULL) {
        return false;
    }
    for (size_t i = 0; i < AB_CHUNK_SLOTS; i++) {
        freed_add(self, spares, chunk->slots[i], shift);
    }
    ab_chunk_give(spares, chunk);
    return self->waiting != 0;
}
