/* Blocks of whole pages. A block of up to 1 MiB is a span, and a larger one is a mapping. Each has
 * one wide entry. */
#ifndef METALLOC_BIG_H
#define METALLOC_BIG_H

#include "spans.h"

#pragma GCC visibility push(hidden)
void big_init(void);
void *big_allocate(size_t size, size_t alignment, bool zeroed);
/* Allocates a block that big_resize can later extend in place to `room` bytes. */
void *big_allocate_growing(size_t size, size_t room);
/* These two accept any address that is not in a slab. */
void big_release(void *block);
size_t big_size(const void *block);
/* Returns NULL, and leaves the block alone, if it would have to be copied. */
void *big_resize(void *block, size_t size);
#pragma GCC visibility pop

#endif
