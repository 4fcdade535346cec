/* Size classes that divide each doubling of the size into equal steps. Rounding a request up to
 * such a class wastes a bounded share of it, however large it is. */
#ifndef AB_TOOLKIT_CLASSES_H
#define AB_TOOLKIT_CLASSES_H

#include "allocbench.h"

/* The position of the highest bit that is set. `value` is not 0. */
static inline unsigned ab_log2(size_t value) {
    return 63 - (unsigned)__builtin_clzl(value);
}

/* The step that holds `value`, on a scale that starts at 2^start_log2 and has 2^steps_log2 steps in
 * each doubling. The first step is number 0, and `value` is not below the start. */
static inline unsigned ab_step_of(size_t value, unsigned start_log2, unsigned steps_log2) {
    unsigned power = ab_log2(value);
    return ((power - start_log2 - 1) << steps_log2) + (unsigned)(value >> (power - steps_log2));
}

/* The first value past a step of that scale. */
static inline size_t ab_step_end(unsigned step, unsigned start_log2, unsigned steps_log2) {
    unsigned steps = 1U << steps_log2;
    return (size_t)(steps + 1 + step % steps) << (start_log2 - steps_log2 + step / steps);
}

/* The most common classes are the multiples of 16 up to 128, and then four in each doubling. This
 * finds the smallest one that holds `size`, which is not 0, without a branch. */
static inline unsigned ab_class_of(size_t size) {
    unsigned step_log2 = 61 - (unsigned)__builtin_clzl((size - 1) | 64);
    return 4 * (step_log2 - 4) + (unsigned)((size - 1) >> step_log2);
}

static inline size_t ab_class_size(unsigned class) {
    return class < 4 ? 16 * ((size_t)class + 1) : ab_step_end(class - 4, 6, 2);
}

#endif
