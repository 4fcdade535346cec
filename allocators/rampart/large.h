/* Blocks that have a span of their own: those from 128 KiB to 2 MiB, and those that the `sample`
 * option picks. Freeing one closes its pages, so any later access faults. */
#ifndef RP_LARGE_H
#define RP_LARGE_H

#include "spans.h"

#pragma GCC visibility push(hidden)

void rp_large_init(void);
bool rp_large_fits(size_t size, size_t alignment);
/* The span is long enough for the block to grow to about `room` bytes. */
void *rp_large_allocate(size_t size, size_t room, size_t alignment, bool sampled,
                        rp_entropy *entropy);
/* Returns the extent of a large span, or NULL for a slab or a unit where no span starts. */
rp_extent *rp_large_extent(rp_span *span);
/* `entropy` may be NULL, and the quarantine then lets its oldest span go. */
void rp_large_release(rp_span *span, void *block, rp_claim claim, rp_entropy *entropy);
void *rp_large_resize(rp_span *span, char *block, size_t size);
/* These do for large blocks what holds.h does for slots. */
void rp_large_begin_epoch(void);
void rp_large_judge(bool complete);
/* Prints the stacks that allocated and freed a block, if it was sampled. */
void rp_large_print_history(const rp_span *span);

#pragma GCC visibility pop

#endif
