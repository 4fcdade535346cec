/* Holes in a region: parts that are unmapped until ab_map_at maps them again. A hole counts against
 * no limit on memory, but it splits a mapping in two, and the kernel limits their number. */
#ifndef AB_TOOLKIT_HOLES_H
#define AB_TOOLKIT_HOLES_H

#include "allocbench.h"

#include <errno.h>
#include <sys/mman.h>

/* Guard pages may take half of vm.max_map_count, so this leaves most of the rest to the program. */
static inline size_t ab_most_holes(void) {
    return ab_max_mappings / 8;
}

/* Unlike ab_unmap, this says whether it worked. If it did not, the pages are as they were. */
static inline bool ab_try_unmap(void *start, size_t size) {
    int before = errno;
    bool unmapped = munmap(start, size) == 0;
    errno = before;
    return unmapped;
}

static inline bool ab_kernel_would_grant(size_t size) {
    void *trial = ab_map(size);
    if (trial != NULL) {
        ab_unmap(trial, size);
    }
    return trial != NULL;
}

/* Call this when a region could not grow by `size` bytes. If the reason is that the program has
 * mapped something in the way, it maps that much further on, at a multiple of `alignment`, and
 * returns the offset at which the region resumes. Otherwise it returns 0. Nothing else may be
 * growing the region meanwhile. */
static inline size_t ab_step_over_obstacle(ab_region *region, size_t size, size_t alignment) {
    size = ab_round_up(size, ab_page_size);
    if (!ab_kernel_would_grant(size)) {
        return 0;
    }
    for (size_t gap = (size_t)1 << 20;; gap *= 2) {
        size_t start = ab_round_up(region->mapped + gap, alignment);
        if (start + size > region->capacity) {
            return 0;
        }
        if (ab_map_at(region->base + start, size)) {
            region->mapped = start + size;
            return start;
        }
    }
}

#endif
