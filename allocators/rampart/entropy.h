/* Random choices from AES-128 in counter mode. The process has one key, and each thread has a
 * stream of its own. */
#ifndef RP_ENTROPY_H
#define RP_ENTROPY_H

#include "allocbench.h"
#include "toolkit/cmac.h"

#define RP_DRAWS 128

typedef struct {
    ab_block counter;
    uint16_t draws[RP_DRAWS];
    size_t left;
} rp_entropy;

#pragma GCC visibility push(hidden)

void rp_entropy_init(void);
/* Starts a stream at a secret point, and drops what it had buffered. */
void rp_entropy_seed(rp_entropy *entropy);
void rp_entropy_refill(rp_entropy *entropy);
uint64_t rp_random_word(rp_entropy *entropy);

#pragma GCC visibility pop

/* rp_choose for a loop, which keeps `left` in a register and stores it back when it ends. */
static inline uint32_t rp_choose_with(rp_entropy *entropy, size_t *left, uint32_t count) {
    if (AB_UNLIKELY(*left == 0)) {
        rp_entropy_refill(entropy);
        *left = RP_DRAWS;
    }
    return (uint32_t)(((uint64_t)entropy->draws[--*left] * count) >> 16);
}

/* Chooses one of `count` things, uniformly to within count / 2^16. With the shuffle option off, it
 * always chooses the first. */
static inline uint32_t rp_choose(rp_entropy *entropy, uint32_t count) {
    return rp_choose_with(entropy, &entropy->left, count);
}

#endif
