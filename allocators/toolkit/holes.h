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

#endif
