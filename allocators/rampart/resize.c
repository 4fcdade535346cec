/* Measuring a block, and resizing it without a copy. */
#include "huge.h"
#include "large.h"
#include "slots.h"
#include "tags.h"

size_t rp_size_of(const void *block) {
    rp_location at = rp_locate(block);
    if (AB_UNLIKELY(!at.is_slot)) {
        return rp_extent_size(at.span ? rp_large_extent(at.span) : rp_huge_extent(block), block);
    }
    uint16_t state = AB_LOAD(&at.span->states[at.index]);
    return state >= RP_LIVE ? rp_size_in(state, at.span->stride) : AB_NOT_A_BLOCK;
}

size_t ab_plugin_usable_size(const void *block) {
    return rp_is_tagging() && !rp_tags_match(block) ? AB_NOT_A_BLOCK
                                                    : rp_size_of(rp_untagged(block));
}

/* A block stays in a slot of its own size class. It also stays in a larger one, such as a growing
 * block is given, unless it shrinks by much or would fill less than half of the slot. */
static bool suits(const rp_span *slab, size_t old_size, size_t size) {
    if (slab->kind == RP_EMPTY_CLASS || slab->kind >= RP_FENCED_CLASSES ||
        size > slab->stride - RP_FENCE) {
        return false;
    }
    return (size >= slab->stride / 2 && size >= old_size - old_size / 8) ||
           rp_class_of(size) == slab->kind;
}

static void move_canary(rp_location at, char *block, size_t old_size, size_t size) {
    size_t stride = at.span->stride;
    rp_check_surroundings(at.span, at.index, block, old_size);
    rp_canary_place old = rp_place_canary(block, old_size, stride);
    *old.word &= ~old.mask;
    if (size < old_size) {
        ab_unchecked.fill(block + size, 0, old_size - size);
    }
    if (ab_options.canary) {
        rp_canary_place canary = rp_place_canary(block, size, stride);
        *canary.word ^= (*canary.word ^ rp_canary(at.span->secret, block)) & canary.mask;
    }
}

static void *resize_in_slot(rp_location at, char *block, size_t size) {
    _Atomic uint16_t *place = &at.span->states[at.index];
    uint16_t state = AB_LOAD(place);
    size_t stride = at.span->stride, old_size = rp_size_in(state, stride);
    /* If another thread has just freed the block, the core's own call to free will report it. The
     * slot does not look live while its canary moves, so that the check at exit passes it by. */
    if (state < RP_LIVE || !suits(at.span, old_size, size) ||
        !AB_CLAIM(place, state, RP_RESIZING)) {
        return NULL;
    }
    if (!rp_is_tagging()) {
        move_canary(at, block, old_size, size);
    }
    atomic_store_explicit(place, rp_live_state(size, stride), memory_order_release);
    return block;
}

static void *resize(void *block, size_t size) {
    rp_location at = rp_locate(block);
    if (AB_LIKELY(at.is_slot)) {
        return resize_in_slot(at, block, size);
    }
    if (at.span != NULL) {
        return rp_large_resize(at.span, block, size);
    }
    if (rp_extent_resize_in_page(rp_huge_extent(block), size)) {
        return block;
    }
    rp_thread *self = rp_this_thread();
    return self != NULL ? rp_huge_resize(block, size, &self->entropy) : NULL;
}

void *ab_plugin_resize(void *block, size_t size) {
    if (AB_UNLIKELY(ab_options.check_family)) {
        rp_end_family(rp_untagged(block), RP_BY_MALLOC);
    }
    return rp_is_tagging() ? rp_tags_resize(block, size, resize) : resize(block, size);
}
