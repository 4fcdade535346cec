/* Size classes: multiples of 16 up to 128, and then four for each doubling.
 *
 * Each size is 1 to 7 times its alignment class, which is the largest power of two that divides it,
 * up to a page. An object therefore has at most 7 entries. */
#ifndef METALLOC_CLASSES_H
#define METALLOC_CLASSES_H

#include "table.h"

#define CLASS_COUNT 39
#define LARGEST_SMALL (7 * PAGE)

/* `size` is from 1 to LARGEST_SMALL. */
static inline unsigned class_of(size_t size) {
    unsigned step_log2 = 61 - (unsigned)__builtin_clzl((size - 1) | 64);
    return 4 * (step_log2 - 4) + (unsigned)((size - 1) >> step_log2);
}

static inline size_t class_size(unsigned class) {
    return class < 4 ? 16 * (class + 1) : (size_t)(class % 4 + 5) << (class / 4 + 3);
}

static inline unsigned class_alignment_log2(unsigned class) {
    return (unsigned)__builtin_ctzl(class_size(class) | PAGE);
}

#endif
