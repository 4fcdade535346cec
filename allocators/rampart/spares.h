/* Spare pages, which pass from a freed large or huge block to a later one.
 *
 * Faulting a page in costs many times as much as filling it, so a program that takes and frees big
 * buffers needs its pages back. It must not get their addresses back. The kernel therefore moves
 * the pages to a shelf far from every block, where they are wiped, and later to the new block.
 *
 * Only a program that keeps asking for memory that it has just freed earns any spare pages. */
#ifndef RP_SPARES_H
#define RP_SPARES_H

#include "spans.h"

#pragma GCC visibility push(hidden)

/* Call before the arenas' locks are initialised. */
void rp_spares_init(void);

/* In these two, the range is all the open pages of `span`, or of a huge block if that is NULL. */

/* Returns whether it took the pages of a freed block. The range is then unmapped. */
bool rp_spares_take_pages(rp_span *span, char *start, size_t bytes, uint64_t random);
/* Puts spare pages, if any suit, in place of fresh ones. It returns false only if the kernel has
 * failed in the middle, and has left the range unmapped. */
bool rp_spares_give_pages(rp_span *span, char *start, size_t bytes);

/* Gives up about as much as the slabs have grown by, so that spare pages do not add to the peak. */
void rp_spares_yield(size_t bytes);
/* Gives up all spare pages, and returns whether there were any. */
bool rp_spares_trim(void);
size_t rp_spares_bytes(void);
/* Whether a shelf starts at this address. */
bool rp_spares_lie_at(const void *address);

#pragma GCC visibility pop

#endif
