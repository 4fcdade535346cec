/* The 92 size classes: steps of 16 bytes to 1 KiB, of 512 to 8 KiB, and of 4 KiB to 64 KiB. */
#ifndef S2_CLASSES_H
#define S2_CLASSES_H

#include "allocbench.h"

#define S2_CLASSES 92
#define S2_LARGEST_SLOT ((size_t)65536)

/* Returns the smallest class whose slots hold `bytes`, which is from 1 to S2_LARGEST_SLOT. */
static inline unsigned s2_class_for(size_t bytes) {
    size_t last = bytes - 1;
    if (AB_LIKELY(last < 1024)) {
        return (unsigned)(last / 16);
    }
    return (unsigned)(last < 8192 ? 64 + (last - 1024) / 512 : 78 + (last - 8192) / 4096);
}

static inline uint32_t s2_slot_size(unsigned class) {
    if (class < 64) {
        return (class + 1) * 16;
    }
    return class < 78 ? 1024 + (class - 63) * 512 : 8192 + (class - 77) * 4096;
}

#endif
