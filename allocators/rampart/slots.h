/* From a pointer to its slot, and the checks that freeing and resizing share. */
#ifndef RP_SLOTS_H
#define RP_SLOTS_H

#include "caches.h"
#include "contents.h"

typedef struct {
    rp_span *span; /* NULL outside the spans */
    size_t offset, index;
    bool is_slot; /* whether the pointer is exactly the start of a slot */
} rp_location;

#pragma GCC visibility push(hidden)
/* The size of the live block at this untagged address, or AB_NOT_A_BLOCK. */
size_t rp_size_of(const void *block);
#pragma GCC visibility pop

static inline rp_thread *rp_this_thread(void) {
    return (rp_thread *)ab_this_thread();
}

static inline rp_location rp_locate(const void *block) {
    size_t offset = rp_offset_of(block), within = offset % rp_unit_size();
    if (AB_UNLIKELY(!rp_in_spans(offset))) {
        return (rp_location){0};
    }
    rp_span *span = rp_span_at(offset);
    size_t index = (within * span->reciprocal) >> 32;
    bool is_slot = index < span->slots && index * span->stride == within;
    return (rp_location){span, offset, index, is_slot};
}

/* The product's upper half is the index. A tiny stride has a reciprocal that is larger than any
 * offset in a unit, and then the lower half is below the reciprocal only at the start of a slot. */
static inline bool rp_starts_tiny_slot(const rp_span *slab, size_t offset, size_t *index) {
    uint64_t product = offset % rp_unit_size() * slab->reciprocal;
    *index = product >> 32;
    return (uint32_t)product < slab->reciprocal && *index < slab->slots;
}

static inline uint16_t rp_live_state(size_t size, size_t stride) {
    return (uint16_t)(RP_LIVE + stride - RP_FENCE - size);
}

static inline size_t rp_size_in(uint16_t state, size_t stride) {
    return stride - RP_FENCE - ((size_t)state - RP_LIVE);
}

static inline bool rp_is_undamaged(const rp_span *slab, size_t index, char *block, size_t size) {
    return AB_UNLIKELY(!ab_options.canary) ||
           rp_canaries_intact(slab->secret, block, size, slab->stride, index == 0);
}

static inline void rp_check_surroundings(const rp_span *slab, size_t index, char *block,
                                         size_t size) {
    if (AB_UNLIKELY(!rp_is_undamaged(slab, index, block, size))) {
        rp_report_damage(slab, block, size);
    }
}

#endif
