/* Blocks of 2 MiB and more, or with an alignment that no span has. Each is a mapping of its own
 * between unmapped pages. Their addresses are handed out in a circle of at least 8 GiB, and a freed
 * one rests until another 4 GiB have gone by. */
#ifndef RP_HUGE_H
#define RP_HUGE_H

#include "entropy.h"
#include "extents.h"

#pragma GCC visibility push(hidden)

void rp_huge_init(void);
void *rp_huge_allocate(size_t size, size_t alignment, rp_entropy *entropy);
/* The record for an address, or NULL. */
rp_extent *rp_huge_extent(const void *address);
void rp_huge_release(void *block, rp_claim claim);
void *rp_huge_resize(char *block, size_t size, rp_entropy *entropy);

#pragma GCC visibility pop

#endif
