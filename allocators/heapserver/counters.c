#include "counters.h"

AB_COUNTER(allocations);
AB_COUNTER(preallocated);
AB_COUNTER(frees);
AB_COUNTER(bulk_frees);
AB_COUNTER(size_queries);

struct tally tally;

void counters_update(void) {
    allocations.value = tally.single_allocations + tally.preallocated;
    preallocated.value = tally.preallocated;
    frees.value = tally.single_frees + tally.bulk_frees;
    bulk_frees.value = tally.bulk_frees;
    size_queries.value = tally.size_queries;
}
