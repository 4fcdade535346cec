/* Checking that freed memory is still zero, with the widest vectors that the processor has. */
#ifndef AB_TOOLKIT_ZEROS_H
#define AB_TOOLKIT_ZEROS_H

#include "allocbench.h"

#pragma GCC visibility push(hidden)

/* Call from ab_plugin_init. */
void ab_zeros_init(void);
extern bool ab_has_avx2; /* only on x86-64 */

/* Whether a range of any size and alignment is all zeros. */
bool ab_is_zero(const char *start, size_t size);

/* Whether each of `count` slots is all zeros. Their addresses and `size` are multiples of 16. */
bool ab_slots_are_zero(char *const *slots, size_t count, size_t size);

#pragma GCC visibility pop

#endif
