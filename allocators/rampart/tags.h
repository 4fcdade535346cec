/* Arm's memory tagging. Each granule of 16 bytes has a tag of 4 bits, and so does each pointer. An
 * access traps unless the two match.
 *
 * In a slab, only the granules of live blocks have a tag other than 0. Even slots get even tags and
 * odd slots odd ones, so neighbours differ, and a slot never gets the same tag twice in a row.
 * Tagging a block with pages of its own would make all of them resident, so such a block keeps tag
 * 0 and its margins get another.
 *
 * The rest of rampart works on untagged addresses, and only where the tags are 0. */
#ifndef RP_TAGS_H
#define RP_TAGS_H

#include "entropy.h"
#include "labels.h"

#define RP_TAG_SHIFT 56

#pragma GCC visibility push(hidden)

/* Call first. It switches off the options that tags make redundant, or else tagging itself. */
void rp_tags_init(void);
/* Lets new pages hold tags, and returns whether they can. Without tagging it does nothing. */
bool rp_tags_allow(char *start, size_t size);

/* Tags a new block, and returns the pointer for the program. The block is then all zeros. */
void *rp_tags_begin(char *block, size_t size, rp_entropy *entropy);
/* Whether a pointer is to a live block, and has its tag. */
bool rp_tags_match(const void *pointer);
/* These take such a pointer. The first wipes and untags its block, before it is freed. */
void rp_tags_end(void *pointer);
void *rp_tags_resize(void *pointer, size_t size, void *(*resize)(void *block, size_t size));

#pragma GCC visibility pop

static inline void *rp_untagged(const void *pointer) {
    uintptr_t kept = rp_is_tagging() ? ((uintptr_t)1 << RP_TAG_SHIFT) - 1 : UINTPTR_MAX;
    return (void *)((uintptr_t)pointer & kept);
}

#endif
