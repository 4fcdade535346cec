/* What the allocator counts. The heap's lock guards it. */
#ifndef DANGZERO_STATS_H
#define DANGZERO_STATS_H

#include "allocbench.h"

/* Levels describe the heap, so the child of a fork inherits them. Totals start again from zero. */
#define STATS_LEVELS(each)                                                                         \
    each(uses_views) each(live_objects) each(alias_pages) each(alias_pages_peak) each(mappings)    \
        each(mappings_peak) each(heap_bytes) each(metadata_bytes)
#define STATS_TOTALS(each)                                                                         \
    each(allocations) each(unprotected_objects) each(unshared_objects)                             \
        each(revocations_by_mprotect) each(batches) each(recycled_views) each(reclaims)            \
            each(reclaims_abandoned) each(reclaimed_pages) each(retained_pages)                    \
                each(scanned_bytes) each(pause_ns)

#define STATS_FIELD(name) uint64_t name;
extern struct stats {
    STATS_LEVELS(STATS_FIELD)
    STATS_TOTALS(STATS_FIELD)
} stats;

static inline void stats_raise(uint64_t *level, uint64_t *peak, uint64_t amount) {
    *level += amount;
    *peak = *level > *peak ? *level : *peak;
}

void stats_copy_to_counters(void);
void stats_publish(void);
void stats_fork_child(void);

#endif
