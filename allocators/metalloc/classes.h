/* Size classes: multiples of 16 up to 128, and then four for each doubling.
 *
 * Each size is 1 to 7 times its alignment class, which is the largest power of two that divides it,
 * up to a page. An object therefore has at most 7 entries. */
#ifndef METALLOC_CLASSES_H
#define METALLOC_CLASSES_H

#include "table.h"
#include "toolkit/classes.h"

#define CLASS_COUNT 39
#define LARGEST_SMALL (7 * PAGE)

static inline unsigned class_alignment_log2(unsigned class) {
    return (unsigned)__builtin_ctzl(ab_class_size(class) | PAGE);
}

#endif
