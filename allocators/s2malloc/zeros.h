/* Checking that whole slots are zero, which is most of what an allocation costs. */
#ifndef S2_ZEROS_H
#define S2_ZEROS_H

#include "allocbench.h"

#pragma GCC visibility push(hidden)

void s2_zeros_init(void);

/* Whether each of `count` slots is all zeros. Slots and `size` are multiples of 16. */
bool s2_all_zero(char *const *slots, size_t count, size_t size);

#pragma GCC visibility pop

#endif
