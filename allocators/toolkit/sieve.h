/* Picking out the words that could point into a range, with the widest vectors that the processor
 * has. Call ab_zeros_init first. */
#ifndef AB_TOOLKIT_SIEVE_H
#define AB_TOOLKIT_SIEVE_H

#include "allocbench.h"

/* Programs keep flags and type tags above the 48 bits of an address, and so does tagging. */
#define AB_ADDRESS_BITS (((uintptr_t)1 << 48) - 1)

#pragma GCC visibility push(hidden)

/* For each word that points into the `size` bytes from `start`, stores its offset from `start` in
 * `found`, which has room for `count` offsets. It returns how many there are. Other threads may be
 * writing to the words. */
size_t ab_sieve(const uintptr_t *words, size_t count, uintptr_t start, size_t size,
                uintptr_t *found);

#pragma GCC visibility pop

#endif
