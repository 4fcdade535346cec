/* Judging whether memory levels off under a workload whose live data is bounded. */
#ifndef ALLOCBENCH_CONTRACT_GROWTH_H
#define ALLOCBENCH_CONTRACT_GROWTH_H

#include "contract.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Ends the case, after at least `threads` threads have run `body` one after another. */
NORETURN void require_level_over_threads(size_t threads, void *(*body)(void *));

#ifdef __cplusplus
}
#endif

#endif
