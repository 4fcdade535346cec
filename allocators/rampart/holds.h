/* With the sweep option, a block that leaves quarantine is held until a sweep finds no pointer to
 * it. Each sweep starts a new epoch, and judges only what was held before that.
 *
 * A held slot that has outlasted a sweep is parked, so its slab can give its pages back. Large and
 * huge blocks have no pages by then. large.c and huge.c keep their own lists of those. */
#ifndef RP_HOLDS_H
#define RP_HOLDS_H

#include "slabs.h"

/* A block without pages costs only addresses and page tables, so it counts for this much less. */
#define RP_HELD_PAGES_DISCOUNT 64

#pragma GCC visibility push(hidden)

/* What has been held since the latest sweep began. */
extern _Atomic size_t rp_held_bytes;

void rp_slots_hold(const rp_ticket *tickets, size_t count);
void rp_slot_hold_parked(rp_ticket ticket);

/* The rest is for the sweeping thread. */
void rp_holds_begin_epoch(void);
/* Frees the slots of earlier epochs that have no mark, and returns how many bytes stay held. If the
 * marks are not `complete`, every slot stays. */
size_t rp_holds_judge(rp_span *span, bool complete);
/* Whether new slots are parked at once, because no sweep is likely to free them. */
void rp_holds_expect_no_sweep(bool expected);

#pragma GCC visibility pop

#endif
