/* A list of free slots that belongs to one thread. Slots leave from the front, so adding at the
 * back makes it first-in first-out, and adding at the front last-in first-out.
 *
 * Adding fails only when metadata memory has run out. The slot is then never reused, which is safe
 * and lets free succeed. */
#ifndef AB_TOOLKIT_QUEUE_H
#define AB_TOOLKIT_QUEUE_H

#include "chunks.h"

/* All zeros is an empty queue. Either end may rest just past the last entry of its chunk. */
typedef struct {
    void **front;
    void **back;
} ab_queue;

#pragma GCC visibility push(hidden)
bool ab_queue_extend_back(ab_queue *queue, ab_spares *spares);
bool ab_queue_extend_front(ab_queue *queue, ab_spares *spares);
void ab_queue_advance(ab_queue *queue, ab_spares *spares);
#pragma GCC visibility pop

/* Returns an entry's position in its chunk, where the first entry is 1. The place just past the end
 * of a chunk has position 0, and so has NULL. */
static inline size_t ab_queue_position(void **entry) {
    return (uintptr_t)entry % AB_CHUNK_BYTES / sizeof(void *);
}

static inline bool ab_queue_is_empty(const ab_queue *queue) {
    return queue->front == queue->back;
}

static inline bool ab_queue_add_back(ab_queue *queue, ab_spares *spares, void *slot) {
    if (AB_UNLIKELY(ab_queue_position(queue->back) == 0) && !ab_queue_extend_back(queue, spares)) {
        return false;
    }
    *queue->back++ = slot;
    return true;
}

static inline bool ab_queue_add_front(ab_queue *queue, ab_spares *spares, void *slot) {
    if (AB_UNLIKELY(ab_queue_position(queue->front) <= 1) &&
        !ab_queue_extend_front(queue, spares)) {
        return false;
    }
    *--queue->front = slot;
    return true;
}

/* The queue must not be empty. */
static inline void *ab_queue_take(ab_queue *queue, ab_spares *spares) {
    if (AB_UNLIKELY(ab_queue_position(queue->front) == 0)) {
        ab_queue_advance(queue, spares);
    }
    return *queue->front++;
}

#endif
