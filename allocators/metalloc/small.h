/* Small blocks, which are slots of a slab, and their entries. */
#ifndef METALLOC_SMALL_H
#define METALLOC_SMALL_H

#include "slabs.h"

#pragma GCC visibility push(hidden)
void small_init(void);
/* Takes a slot for `rounded` bytes, from 1 to LARGEST_SMALL, and makes it a block of `size`. */
void *small_allocate(size_t size, size_t rounded);
/* These two accept any address inside the slab, and reject one that is not a live block. */
void small_release(const span *slab, void *block);
size_t small_size(const span *slab, const void *block);
/* Returns false if the new size belongs to another class. */
bool small_resize(const span *slab, void *block, size_t size);

/* Returns a zeroed node of dynamic metadata, which is a second allocation from the same heap. */
void *node_allocate(void);
void node_release(void *node);
#pragma GCC visibility pop

#endif
