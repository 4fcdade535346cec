/* Blocks of 2 MiB and more, and those with an alignment that no span has. Each is a mapping of its
 * own, between unmapped pages.
 *
 * Their addresses form a circle of at least 8 GiB, which is handed out in order, in steps of 2 MiB.
 * A block takes a run of steps. Once it is freed, they rest until another 4 GiB have gone by. */
#ifndef RP_HUGE_H
#define RP_HUGE_H

#include "entropy.h"
#include "extents.h"
#include "labels.h"

#define RP_STEP ((size_t)2 << 20) /* blocks start on a huge page */

#pragma GCC visibility push(hidden)

extern struct rp_circle {
    char *base;
    _Atomic size_t bytes;
} rp_circle;

void rp_huge_init(void);
/* The run is long enough for the block to grow to `room` bytes. */
void *rp_huge_allocate(size_t size, size_t room, size_t alignment, rp_entropy *entropy);
/* Returns the extent for the step that holds an address, or NULL outside the circle. */
rp_extent *rp_huge_extent(const void *address);
/* Returns the extent of the run that any address lies in, or last lay in, or NULL. */
rp_extent *rp_huge_extent_holding(const void *address);
void rp_huge_release(void *block, rp_claim claim);
void *rp_huge_resize(char *block, size_t size, rp_entropy *entropy);
void rp_huge_usage(ab_usage *usage);
rp_label *rp_huge_label(const void *block);
bool rp_huge_table_lies_at(const void *address);
/* These do for huge blocks what holds.h does for slots. */
void rp_huge_begin_epoch(void);
void rp_huge_judge(bool complete);

#pragma GCC visibility pop

static inline bool rp_huge_may_hold(const void *address) {
    return (uintptr_t)address - (uintptr_t)rp_circle.base < rp_circle.bytes;
}

#endif
