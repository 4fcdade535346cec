/* The steps of a queue that cross from one chunk to the next. */
#include "queue.h"

static ab_chunk *chunk_of(void **entry) {
    return (ab_chunk *)((uintptr_t)(entry - 1) & ~(uintptr_t)(AB_CHUNK_BYTES - 1));
}

AB_SLOW bool ab_queue_extend_back(ab_queue *queue, ab_spares *spares) {
    ab_chunk *chunk = ab_chunk_take(spares);
    if (chunk == NULL) {
        return false;
    }
    if (queue->back == NULL) {
        queue->front = chunk->slots;
    } else {
        chunk_of(queue->back)->next = chunk;
    }
    queue->back = chunk->slots;
    return true;
}

AB_SLOW bool ab_queue_extend_front(ab_queue *queue, ab_spares *spares) {
    if (queue->front != NULL && ab_queue_position(queue->front) == 0) {
        return true; /* the front is just past the end of a chunk, so all of that chunk is free */
    }
    ab_chunk *chunk = ab_chunk_take(spares);
    if (chunk == NULL) {
        return false;
    }
    if (queue->front == NULL) {
        queue->back = chunk->slots + AB_CHUNK_SLOTS;
    } else {
        chunk->next = chunk_of(queue->front);
    }
    queue->front = chunk->slots + AB_CHUNK_SLOTS;
    return true;
}

AB_SLOW void ab_queue_advance(ab_queue *queue, ab_spares *spares) {
    ab_chunk *finished = chunk_of(queue->front);
    queue->front = finished->next->slots;
    ab_chunk_give(spares, finished);
}
