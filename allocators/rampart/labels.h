/* A label is what some options need to know of a live block, beyond its size. */
#ifndef RP_LABELS_H
#define RP_LABELS_H

#include "allocbench.h"

typedef enum { RP_BY_MALLOC, RP_BY_NEW, RP_BY_NEW_ARRAY } rp_family;

typedef struct {
    uint8_t family : 2; /* RP_BY_MALLOC again once the block is freed */
    uint8_t tag : 4;    /* of the slot's latest block */
} rp_label;

#pragma GCC visibility push(hidden)

/* Returns the label of the live block that starts at this untagged address, or NULL. */
rp_label *rp_label_of(const void *block);
/* Reports a live block of another family, and then makes it one of malloc's. */
void rp_end_family(const void *block, rp_family expected);

#pragma GCC visibility pop

static inline bool rp_is_tagging(void) {
#ifdef __aarch64__
    return AB_UNLIKELY(ab_options.tagging != 0);
#else
    return false;
#endif
}

static inline bool rp_uses_labels(void) {
    return AB_UNLIKELY(ab_options.check_family) || rp_is_tagging();
}

#endif
