/* Fixed-size arrays of slot addresses, kept in metadata memory. Queues and mail are made of them,
 * so no list is ever threaded through the heap, and only a free slot costs a pointer. */
#ifndef AB_TOOLKIT_CHUNKS_H
#define AB_TOOLKIT_CHUNKS_H

#include "allocbench.h"

#define AB_CHUNK_BYTES 512 /* also a chunk's alignment */
#define AB_CHUNK_SLOTS (AB_CHUNK_BYTES / sizeof(void *) - 1)

typedef struct ab_chunk {
    struct ab_chunk *next;
    void *slots[AB_CHUNK_SLOTS];
} ab_chunk;

/* One thread's unused chunks. */
typedef struct {
    ab_chunk *first;
    size_t count;
} ab_spares;

#pragma GCC visibility push(hidden)

/* Call from ab_plugin_init, before initialising any lock that is held while chunks are taken. */
void ab_chunks_init(void);

/* Returns NULL when metadata memory has run out. */
ab_chunk *ab_chunk_take(ab_spares *spares);
void ab_chunk_give(ab_spares *spares, ab_chunk *chunk);

#pragma GCC visibility pop

#endif
