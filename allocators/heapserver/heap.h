/* Where chunks go: padding, splitting, coalescing and the top of the heap. This code never touches
 * the heap itself, which may be in another process. */
#ifndef HEAPSERVER_HEAP_H
#define HEAPSERVER_HEAP_H

#include "protocol.h"

/* A chunk that has been chosen, and the free space that it is cut from. */
typedef struct {
    span chunk, source;
    uint64_t used_before;
} placement;

/* Chooses addresses for the bitmap, which heap_grow maps. */
void heap_open(const ab_region *heap);
void heap_reseed(uint64_t extra);

/* Accepts that the first `size` granules are mapped. If `resumes` is not 0, the granules from the
 * old limit up to it are an exception: they are not the heap's, and are never handed out. */
bool heap_grow(uint64_t size, uint64_t resumes);

/* Returns false if the heap must first grow, to the end of `chosen->chunk`. Otherwise heap_commit
 * must follow before any other call but heap_trim. */
bool heap_choose(uint64_t size, uint64_t alignment, placement *chosen);
void heap_commit(const placement *chosen);

/* Whether an allocated chunk starts here. Any number may be passed. */
bool heap_is_allocated(uint64_t chunk);
bool heap_was_freed(uint64_t chunk);

void heap_release(uint64_t chunk);
bool heap_resize(uint64_t chunk, uint64_t size);

/* Whether the pages of this much free memory should go back to the kernel. */
bool heap_worth_discarding(uint64_t size);

/* Merges every free fast chunk with its free neighbours. */
void heap_consolidate(void);

/* Lowers the heap's limit to its top, if much lies unused above the top or if `idle`, which is
 * about to be given back, reaches there. Returns the new limit, or 0 if it stays. */
uint64_t heap_trim(span idle);

/* Returns the first run of free chunks at or after the chunk `from` that covers a whole page. Its
 * size is 0 if there is none. Any number may be passed. */
span heap_next_idle(uint64_t from);

/* Returns the memory above the top that has been used since the last trim. */
span heap_above_top(void);

/* Counts the granules of the chunks that the program holds. */
uint64_t heap_in_use(void);

#endif
