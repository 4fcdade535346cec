/* Blocks of whole pages: a span up to 1 MiB, and a mapping beyond. Each has one wide entry. */
#ifndef METALLOC_BIG_H
#define METALLOC_BIG_H

#include "spans.h"

#pragma GCC visibility push(hidden)
void big_init(void);
void *big_allocate(size_t size, size_t alignment, bool zeroed);
/* Both take any address that is not in a slab. */
void big_release(void *block);
size_t big_size(const void *block);
/* NULL leaves the block alone. */
void *big_resize(void *block, size_t size);
#pragma GCC visibility pop

#endif
