/* The free lists, and random recycling from them. */
#ifndef HEAPSERVER_BINS_H
#define HEAPSERVER_BINS_H

#include "protocol.h"

/* Chunks up to this size are coalesced only when the heap would otherwise grow. */
#define FAST_CHUNK 36

void bins_open(void);

/* The chunk must already be marked free in the bitmap. */
void bins_add(uint64_t chunk, uint64_t size);

/* A free chunk of this size is about to be merged into another. */
void bins_forget(uint64_t size);

/* These remove a random chunk of at least `size`. The first looks only in the list for that size.
 * The result has a size of 0 if no list may give a chunk. */
span bins_take_exact(uint64_t size, ab_rng *rng);
span bins_take(uint64_t size, ab_rng *rng);

/* Returns the number of granules in free fast chunks. */
uint64_t bins_fast_total(void);

/* Calls `visit` with each free fast chunk. It may add and forget chunks. */
void bins_visit_fast(void (*visit)(uint64_t chunk, uint64_t size));

#endif
