/* An extent is the record of a block that has pages of its own. The bytes of those pages before and
 * after the block are its margins, and are filled with its canary. */
#ifndef RP_EXTENTS_H
#define RP_EXTENTS_H

#include "misuse.h"

/* The size that the program gives when it frees a block. */
typedef struct {
    size_t size;
    size_t alignment; /* 0 if it gives none */
} rp_claim;

typedef struct {
    char *_Atomic block; /* kept after a free, to tell a second one from an invalid one */
    _Atomic size_t size; /* AB_NOT_A_BLOCK once freed */
    union {
        uint64_t secret;
        size_t freed_size;
    };
} rp_extent;

#pragma GCC visibility push(hidden)

/* Records a block in accessible pages, and lays its canaries. */
void *rp_extent_begin(rp_extent *extent, char *block, size_t size, uint64_t secret);
/* The size of the live block at this address, or AB_NOT_A_BLOCK. `extent` may be NULL. */
size_t rp_extent_size(const rp_extent *extent, const void *block);
/* Checks a free and the margins, and returns the block's size. After AB_NOT_A_BLOCK, the caller
 * must ignore the free. The secret is lost. */
size_t rp_extent_end(rp_extent *extent, void *block, rp_claim claim);
/* Ends a block that will begin again with `new_size`. It zeroes the page from where the shorter of
 * the two ends, so that the block shows none of its old canary. */
size_t rp_extent_suspend(rp_extent *extent, char *block, size_t new_size);
/* Resizes a live block in time proportional to the change, if its end stays in the same page. */
bool rp_extent_resize_in_page(rp_extent *extent, size_t size);
/* Checks the margins of a block if it is live. Other threads may be using the extent. */
void rp_extent_audit(rp_extent *extent);
/* The bytes of the pages that a live block is on, or 0. Other threads may be using the extent. */
size_t rp_extent_page_bytes(const rp_extent *extent);

#pragma GCC visibility pop

static inline bool rp_is_exact(rp_claim claim, size_t size) {
    return claim.alignment == 0 || claim.size == size;
}

static inline void rp_check_claim(rp_claim claim, size_t size, const void *block) {
    /* After a new-handler has run, the C++ runtime asks for a multiple of the alignment. */
    if (AB_UNLIKELY(!rp_is_exact(claim, size)) && ab_options.sized_delete &&
        (claim.alignment == AB_MIN_ALIGNMENT || ab_round_up(claim.size, claim.alignment) != size)) {
        rp_report_mismatch(RP_WRONG_SIZE, block, size);
    }
}

static inline char *rp_page_start(const char *address) {
    return (char *)((uintptr_t)address & ~(ab_page_size - 1));
}

static inline char *rp_page_end(const char *address) {
    return (char *)ab_round_up((uintptr_t)address, ab_page_size);
}

/* The bytes of the pages that a block is on. */
static inline size_t rp_bytes_to_hold(const char *block, size_t size) {
    return ab_round_up((size_t)(block - rp_page_start(block)) + size, ab_page_size);
}

/* Where a block starts in its pages so as to end as near as it can to the guard after them. */
static inline size_t rp_offset_at_end(size_t size, size_t alignment) {
    return (ab_round_up(size, ab_page_size) - size) & ~(alignment - 1);
}

#endif
