/* The canonical heap: chunks of shared memory, each divided into rows of one class's slots. */
#ifndef DANGZERO_HEAP_H
#define DANGZERO_HEAP_H

#include "classes.h"
#include "shared.h"

typedef struct chunk {
    shared_memory memory;
    size_class *class;
    LIST_ENTRY(chunk) among_all, among_roomy;
    struct chunk *next_spare;
    bool listed;    /* among its class's roomy chunks */
    bool populated; /* Every page is resident. If not, only the rows that hold objects are. */
    uint32_t rows;
    uint32_t rows_with_room;
    uint32_t views;           /* how many hold the chunk; every live object is in one of them */
    uint16_t used[MOST_ROWS]; /* how many slots of each row are taken */
    uint64_t slot_bits[];
} chunk;

static inline bool chunk_has_room(const chunk *chunk, uint32_t row) {
    return chunk->used[row] < chunk->class->slots;
}

/* Whether the chunk is worth another view, which takes a free slot in at least half its rows. */
bool chunk_is_roomy(const chunk *chunk);

/* Finds or creates a roomy chunk, and holds it for a view. It returns NULL if it can do neither. */
chunk *chunk_hold(size_class *class);
/* The chunk is destroyed when the last view lets go of it. */
void chunk_let_go(chunk *chunk);

/* Maps every page at its canonical address. A shared page whose aliases have all been revoked would
 * otherwise be in no page table, and so be missing from every measure of the process's memory. */
void chunk_populate(chunk *chunk);

uint16_t chunk_take_slot(chunk *chunk, uint32_t row);
void chunk_return_slot(chunk *chunk, uint32_t row, uint16_t slot);

bool heap_has_chunk_at(uintptr_t canonical);
bool heap_is_empty(void);
size_t heap_resident_bytes(void);

/* Calls `visit` with the contents of the rows that hold a live object. */
void heap_visit(void (*visit)(const uintptr_t *words, size_t count));

/* Gives the pages of empty rows back to the kernel, until their chunk is next populated. */
void heap_trim(void);

/* In the child of a fork, moves every chunk to a copy. Existing aliases still show the original. */
bool heap_copy(void);

#endif
