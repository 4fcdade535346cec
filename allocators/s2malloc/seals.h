/* Free-block canaries. Freeing a slot seals it, and an allocation checks the seals of several
 * candidates. There are three kinds of seal, by the size of the slot:
 *
 *     below zero_below     the slot is zeroed, and checked whole
 *     below release_from   the slot gets a keyed canary at a random position
 *     the rest             the slot's pages go back to the kernel, and it is checked whole */
#ifndef S2_SEALS_H
#define S2_SEALS_H

#include "canaries.h"
#include "pool.h"
#include "toolkit/idle.h"
#include "toolkit/zeros.h"

#pragma GCC visibility push(hidden)

extern struct s2_seals {
    s2_canaries canaries;
    size_t zero_below; /* the option, but no more than release_from, and 0 if checks are off */
} s2_seals;

void s2_seals_init(void);

/* Seals a slot that is not small, and returns the value for its record. `rng` may be NULL. */
uint32_t s2_seal_large(char *slot, size_t size, ab_rng *rng);

/* Reports the first of `count` slots whose seal is broken, if there is one. */
void s2_check_one_by_one(char *const *slots, size_t count, size_t size);

/* Gives back the pages of a sub-bag that hold only free slots. Its owner must be paused. */
void s2_release_sub_bag(const s2_sub_bag *sub_bag, ab_sweep *sweep);

#pragma GCC visibility pop

static inline uint32_t s2_seal(char *slot, size_t size, ab_rng *rng) {
    if (AB_LIKELY(size < s2_seals.zero_below)) {
        memset(slot, 0, size);
        return 0;
    }
    return s2_seal_large(slot, size, rng);
}

static inline void s2_check_seals(char *const *slots, size_t count, size_t size) {
    if (AB_UNLIKELY(size >= s2_seals.zero_below || !ab_slots_are_zero(slots, count, size))) {
        s2_check_one_by_one(slots, count, size);
    }
}

/* Whether a slot of this size is known to be all zeros once its seal has been checked. */
static inline bool s2_is_checked_whole(size_t size) {
    return size < s2_seals.zero_below ||
           (size >= ab_options.release_from && ab_options.free_canary_bytes != 0);
}

#endif
