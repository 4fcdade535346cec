/* The free lists, and random recycling from them. */
#ifndef HEAPSERVER_BINS_H
#define HEAPSERVER_BINS_H

#include "protocol.h"

/* Chunks up to this size are coalesced only when the heap would otherwise grow. */
#define FAST_CHUNK 36

/* The chunk is already marked free in the bitmap. */
void bins_add(uint64_t chunk, uint64_t size);

/* A free chunk of this size is about to be merged into another. */
void bins_forget(uint64_t size);

/* Removes a random chunk of at least `size`. Its size is 0 if no list may give one. */
span bins_take_exact(uint64_t size, ab_rng *rng);
span bins_take(uint64_t size, ab_rng *rng);

/* The granules in free fast chunks. */
uint64_t bins_fast_total(void);

/* Calls `visit` with each free fast chunk. It may add and forget chunks. */
void bins_visit_fast(void (*visit)(uint64_t chunk, uint64_t size));

#endif
