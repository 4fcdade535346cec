/* Requests by how they were served, counted under the lock. */
#ifndef HEAPSERVER_COUNTERS_H
#define HEAPSERVER_COUNTERS_H

#include "allocbench.h"

extern struct tally {
    uint64_t single_allocations, preallocated, single_frees, bulk_frees, size_queries;
} tally __attribute__((visibility("hidden")));

void counters_update(void);

#endif
