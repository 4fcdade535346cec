/* Faulting pages in ahead of their use, with one system call in place of one fault for each. */
#ifndef AB_TOOLKIT_PREFAULT_H
#define AB_TOOLKIT_PREFAULT_H

#include "allocbench.h"
#include "core/advice.h"

/* Adds a fresh range to the bytes that a size class has `carved`, and faults its pages in if the
 * class had already carved `quiet_bytes`. A class that is hardly used thus stays small. The range
 * need not be whole pages. */
static inline void ab_prefault_if_busy(char *start, size_t size, size_t *carved,
                                       size_t quiet_bytes) {
    if (*carved >= quiet_bytes) {
        size_t before = (uintptr_t)start & (ab_page_size - 1);
        ab_prefault(start - before, ab_round_up(before + size, ab_page_size));
    }
    *carved += size;
}

/* Fills in the page table as reading whole pages would. If this fails it sets errno, and EFAULT
 * means that a read would have raised a signal. */
static inline bool ab_prefault_for_reading(void *start, size_t size) {
    return madvise(start, size, MADV_POPULATE_READ) == 0;
}

#endif
