/* Small blocks: the thread caches, and the entries of what leaves them. */
#ifndef METALLOC_SMALL_H
#define METALLOC_SMALL_H

#include "threads.h"

#pragma GCC visibility push(hidden)
void small_init(void);
/* Takes a slot for `rounded` bytes, from 1 to LARGEST_SMALL, and makes it a block of `size`. */
void *small_allocate(size_t size, size_t rounded);
/* Both take any address in `slab`, which may be any span. */
void small_release(const span *slab, void *block);
size_t small_size(const span *slab, const void *block);
/* False if the new size belongs to another class. */
bool small_resize(const span *slab, void *block, size_t size);

/* A zeroed node of dynamic metadata, which is a second allocation from the same heap. */
void *node_allocate(void);
void node_release(void *node);
#pragma GCC visibility pop

#endif
