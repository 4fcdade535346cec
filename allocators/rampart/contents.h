/* The bytes of a slot. A live block has canaries around it, and a free slot is all zeros.
 *
 *     fence | block ... | canary | zeros ... | fence | next block ...
 *
 * A fence is a canary between two slots. It is written when its slab opens and never again, so no
 * allocation can repair a damaged one. The canary after a block is cut short where the fence starts
 * within 8 bytes of the block's end. */
#ifndef RP_CONTENTS_H
#define RP_CONTENTS_H

#include "classes.h"
#include "misuse.h"
#include "toolkit/unchecked.h"
#include "toolkit/zeros.h"

/* Slots up to this stride are read and wiped with no loop and no branch. */
#define RP_TINY_STRIDE ((size_t)80)
#define RP_TINY_CLASSES 4 /* from class 1 on */

typedef uint64_t rp_word __attribute__((aligned(1)));
typedef uint64_t rp_vector __attribute__((vector_size(16)));

#pragma GCC visibility push(hidden)

extern bool rp_checks_freed;

void rp_contents_init(void);
/* Zeroes a range. In a long one, pages that are zero already are not written to, and so do not
 * become resident. */
void rp_wipe(char *start, size_t size);
/* Returns the last byte of the range if it finds no earlier one. */
const char *rp_first_nonzero(const char *start, size_t size);

#pragma GCC visibility pop

/* The canary differs from block to block, so copying one block's surroundings over another's is
 * caught. The address plus one is odd, so the product keeps every bit of the secret, and the swap
 * puts its best-mixed byte first. Each byte has its top bit set, so that neither ASCII text nor a
 * terminator can match it. */
static inline uint64_t rp_canary(uint64_t secret, const char *block) {
    return __builtin_bswap64(((uintptr_t)block + 1) * secret) | 0x8080808080808080ULL;
}

/* The word that holds a canary. The mask selects its bytes, and the others belong to the block. */
typedef struct {
    rp_word *word;
    uint64_t mask;
} rp_canary_place;

static inline rp_canary_place rp_place_canary(char *block, size_t size, size_t stride) {
    static const unsigned char masks[16] = {[8] = 255, 255, 255, 255, 255, 255, 255, 255};
    size_t slack = stride - RP_FENCE - size, length = slack < 8 ? slack : 8;
    return (rp_canary_place){(rp_word *)(block + size + length - 8),
                             *(const rp_word *)(masks + length)};
}

static inline bool rp_canaries_intact(uint64_t secret, char *block, size_t size, size_t stride,
                                      bool first_in_slab) {
    uint64_t canary = rp_canary(secret, block);
    rp_canary_place place = rp_place_canary(block, size, stride);
    uint64_t damage = (*place.word ^ canary) & place.mask;
    damage |= *(rp_word *)(block + stride - RP_FENCE) ^ rp_canary(secret, block + stride);
    if (AB_LIKELY(!first_in_slab)) { /* the first slot has a guard page before it */
        damage |= *(rp_word *)(block - RP_FENCE) ^ canary;
    }
    return damage == 0;
}

static inline bool rp_is_tiny(size_t stride) {
    return stride - RP_MIN_STRIDE <= RP_TINY_STRIDE - RP_MIN_STRIDE;
}

static inline size_t rp_tiny_stride(size_t class) {
    return (class + 1) * AB_MIN_ALIGNMENT;
}

/* A tiny slot holds one to four vectors and then a word. These four addresses, some of which may be
 * the same, cover the vectors. */
#define RP_VECTORS(block, stride)                                                                  \
    {(rp_vector *)(block), (rp_vector *)((block) + ((stride) >> 2 & 16)),                          \
     (rp_vector *)((block) + 2 * ((stride) >> 2 & 16)),                                            \
     (rp_vector *)((block) + (stride) - RP_MIN_STRIDE)}

static inline bool rp_slot_is_zero(char *block, size_t stride) {
    if (AB_UNLIKELY(!rp_is_tiny(stride))) {
        return ab_is_zero(block, stride - RP_FENCE);
    }
    const rp_vector *at[] = RP_VECTORS(block, stride);
    rp_vector seen = *at[0] | *at[1] | *at[2] | *at[3];
    return (seen[0] | seen[1] | *(rp_word *)(block + stride - 2 * RP_FENCE)) == 0;
}

static inline void rp_check_unwritten(char *block, size_t stride) {
    if (!rp_slot_is_zero(block, stride)) {
        rp_report_written(block, stride);
    }
}

static inline void rp_wipe_tiny(char *block, size_t stride) {
    rp_vector *at[] = RP_VECTORS(block, stride);
    *at[0] = *at[1] = *at[2] = *at[3] = (rp_vector){0, 0};
    *(rp_word *)(block + stride - 2 * RP_FENCE) = 0;
}

#endif
