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
    bool listed; /* among the roomy */
    bool populated;
    uint32_t rows;
    uint32_t rows_with_room;
    uint32_t views; /* that hold it; every live object is in one */
    uint16_t used[MOST_ROWS];
    uint64_t slot_bits[];
} chunk;

static inline bool chunk_has_room(const chunk *chunk, uint32_t row) {
    return chunk->used[row] < chunk->class->slots;
}

/* Holds a chunk that has a free slot in at least half its rows, or gives NULL. */
chunk *chunk_hold(size_class *class);
/* The last to let go of a chunk destroys it. */
void chunk_let_go(chunk *chunk);

/* A shared page whose aliases are all revoked is in no page table, and so would be missing from
 * every measure of the process's memory. This keeps each one mapped at its canonical address. */
void chunk_populate(chunk *chunk);

uint16_t chunk_take_slot(chunk *chunk, uint32_t row);
void chunk_return_slot(chunk *chunk, uint32_t row, uint16_t slot);

bool heap_has_chunk_at(uintptr_t canonical);
/* Shows `visit` each row that holds a live object. */
void heap_visit(void (*visit)(const uintptr_t *words, size_t count));
/* In the child of a fork: moves every chunk to a copy. Existing aliases still show the original. */
bool heap_copy(void);

#endif
