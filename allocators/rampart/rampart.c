/* rampart's entry points, and the life of a block in a slot. docs/allocators/rampart.md has the
 * design. */
#include "caches.h"
#include "contents.h"
#include "huge.h"
#include "large.h"

#include <string.h>

#define NO_CLAIM ((rp_claim){0})

static inline rp_thread *this_thread(void) {
    return (rp_thread *)ab_this_thread();
}

void ab_plugin_init(void) {
    rp_entropy_init();
    rp_contents_init();
    rp_spans_init();
    rp_huge_init();
    rp_large_init();
    rp_slabs_init();
    rp_caches_init();
}

/* Uniform from 1 to 2N - 1, so that the mean is N and the next sample cannot be foreseen. */
static void schedule_sample(rp_thread *self) {
    uint64_t period = ab_options.sample;
    self->until_sample =
        period != 0 ? 1 + rp_random_word(&self->entropy) % (2 * period - 1) : UINT64_MAX;
}

void ab_plugin_thread_start(ab_thread *thread) {
    rp_caches_start((rp_thread *)thread);
    schedule_sample((rp_thread *)thread);
}

/* The quarantine stays as it is for the next owner: ending a thread must not hasten reuse. */
void ab_plugin_thread_exit(ab_thread *thread) {
    rp_caches_flush((rp_thread *)thread);
}

void ab_plugin_fork_child(void) {
    if (ab_current_thread != NULL) {
        ab_plugin_thread_start(ab_current_thread);
    }
}

/* ---- Allocating ---- */

static inline uint16_t live_state(size_t size, size_t stride) {
    return (uint16_t)(RP_LIVE + stride - RP_FENCE - size);
}

static inline void *hand_out(rp_ticket ticket, size_t size, bool zeroed, bool tiny) {
    const rp_span *slab = rp_span_at(rp_ticket_offset(ticket));
    char *block = rp_heap.base + rp_ticket_offset(ticket);
    _Atomic uint16_t *state = &slab->states[rp_ticket_index(ticket)];
    size_t stride = slab->stride;
    if (tiny && !rp_is_tiny(stride)) {
        __builtin_unreachable();
    }
    if (tiny || slab->kind != RP_EMPTY_CLASS) {
        /* Nothing can have reached a new slot that is alone between guards. */
        bool untouched = !tiny && slab->slots == 1 && AB_LOAD(state) == RP_NEVER_USED;
        if (AB_LIKELY(rp_checks_freed && !untouched) && !rp_slot_is_zero(block, stride)) {
            ab_report(AB_WRITE_AFTER_FREE, block);
        }
        if (AB_LIKELY(ab_options.canary)) {
            rp_canary_place place = rp_place_canary(block, size, stride);
            *place.word = rp_canary(slab->secret, block) & place.mask;
        }
    }
    AB_STORE(state, live_state(size, stride));
    return zeroed && AB_UNLIKELY(!rp_checks_freed) ? memset(block, 0, size) : block;
}

static unsigned class_for(size_t size, size_t alignment) {
    if (AB_UNLIKELY((size & (ab_page_size - 1)) == 0) &&
        size - 1 < RP_PAGE_CLASSES * RP_CLASS_PAGE && ab_options.whole_pages &&
        rp_guards_are_cheap()) {
        return RP_FENCED_CLASSES + (unsigned)(size / RP_CLASS_PAGE) - 1;
    }
    unsigned class = rp_class_of(size);
    while (AB_UNLIKELY((rp_classes[class].stride & (alignment - 1)) != 0)) {
        class++;
    }
    return class;
}

AB_SLOW __attribute__((flatten)) static void *allocate_any(size_t size, size_t alignment,
                                                           bool zeroed) {
    rp_thread *self = this_thread();
    if (AB_UNLIKELY(self == NULL)) {
        return NULL;
    }
    bool sampled = --self->until_sample == 0;
    if (AB_UNLIKELY(sampled)) {
        schedule_sample(self);
    }
    bool in_slot = size <= RP_MAX_SLOT_SIZE && alignment <= RP_MAX_SLOT_ALIGNMENT &&
                   (size != 0 || alignment == AB_MIN_ALIGNMENT);
    if (AB_UNLIKELY(!in_slot || sampled)) {
        return rp_large_fits(size, alignment)
                   ? rp_large_allocate(size, alignment, sampled, &self->entropy)
                   : rp_huge_allocate(size, alignment, &self->entropy);
    }
    unsigned class = class_for(size, alignment);
    rp_cache *cache = &self->caches[class];
    if (AB_UNLIKELY(cache->count <= cache->low) && !rp_cache_refill(self, class)) {
        return NULL;
    }
    return hand_out(rp_cache_pop(cache), size, zeroed, false);
}

void *ab_plugin_allocate(size_t size, size_t alignment, bool zeroed) {
    rp_thread *self = (rp_thread *)ab_current_thread;
    if (AB_LIKELY(size - 1 < RP_TINY_STRIDE - RP_FENCE && alignment == AB_MIN_ALIGNMENT &&
                  self != NULL && self->until_sample > 1)) {
        rp_cache *cache = &self->caches[rp_class_of(size)];
        if (AB_LIKELY(cache->count > cache->low)) {
            self->until_sample--;
            return hand_out(rp_cache_pop(cache), size, zeroed, true);
        }
    }
    return allocate_any(size, alignment, zeroed);
}

/* ---- Freeing ---- */

typedef struct {
    rp_span *span; /* NULL outside the spans */
    size_t offset, index;
    bool is_slot;
} location;

static inline location locate(const void *block) {
    size_t offset = rp_offset_of(block), within = offset & rp_heap.unit_mask;
    if (AB_UNLIKELY(!rp_in_spans(offset))) {
        return (location){0};
    }
    rp_span *span = rp_span_at(offset);
    size_t index = (within * span->reciprocal) >> 32;
    return (location){span, offset, index, index < span->slots && index * span->stride == within};
}

static inline size_t size_in(uint16_t state, size_t stride) {
    return stride - RP_FENCE - (size_t)(state - RP_LIVE);
}

/* Damage to the fence before a block may be the overflow of the block before it. */
AB_SLOW _Noreturn static void report_damage(char *block) {
    location at = locate(block);
    uint64_t damage =
        at.index != 0 ? *(rp_word *)(block - RP_FENCE) ^ rp_canary(at.span->secret, block) : 0;
    if (damage == 0) {
        ab_report(AB_HEAP_OVERFLOW, block);
    }
    if ((uint8_t)damage != 0 && damage >> 56 == 0) {
        ab_report(AB_HEAP_OVERFLOW, block - at.span->stride);
    }
    ab_report(RP_HEAP_UNDERFLOW, block);
}

/* The block and its canary. The rest of a slot's room stays zero all along. */
static inline size_t bytes_in_use(size_t size, size_t stride) {
    return size + RP_FENCE < stride - RP_FENCE ? size + RP_FENCE : stride - RP_FENCE;
}

static inline void check_surroundings(const rp_span *slab, size_t index, char *block, size_t size) {
    if (AB_LIKELY(ab_options.canary) &&
        !rp_canaries_intact(slab->secret, block, size, slab->stride, index == 0)) {
        report_damage(block);
    }
}

/* Without memory for a quarantine, the slot is never reused. */
AB_SLOW static void retire_on_new_thread(rp_ticket ticket) {
    rp_thread *self = this_thread();
    if (self != NULL) {
        rp_quarantine_add(self, ticket);
    }
}

static inline void retire(rp_ticket ticket) {
    rp_thread *self = (rp_thread *)ab_current_thread;
    if (AB_LIKELY(self != NULL)) {
        rp_quarantine_add(self, ticket);
    } else {
        retire_on_new_thread(ticket);
    }
}

AB_SLOW __attribute__((flatten)) static void release_roomy(char *block, size_t size,
                                                           const rp_span *slab, rp_ticket ticket) {
    if (AB_LIKELY(slab->kind != RP_EMPTY_CLASS)) {
        if (AB_LIKELY(slab->kind < RP_FENCED_CLASSES)) {
            check_surroundings(slab, rp_ticket_index(ticket), block, size);
        }
        size_t used = bytes_in_use(size, slab->stride), spare = slab->stride - RP_FENCE - used;
        /* A shorter gap is left to the check before reuse. */
        if (spare >= 256 && rp_checks_freed && !ab_is_zero(block + used, spare)) {
            ab_report(AB_HEAP_OVERFLOW, block);
        }
        if (AB_LIKELY(ab_options.wipe)) {
            rp_wipe(block, used);
        }
    }
    retire(ticket);
}

AB_SLOW static void release_other(void *block, rp_span *span, rp_claim claim) {
    if (span == NULL) {
        rp_huge_release(block, claim);
    } else if (rp_large_extent(span) != NULL) {
        rp_thread *self = this_thread();
        rp_large_release(span, block, claim, self != NULL ? &self->entropy : NULL);
    } else {
        ab_report_bad_free(block, false);
    }
}

static inline void release(char *block, rp_claim claim) {
    location at = locate(block);
    if (AB_UNLIKELY(!at.is_slot)) {
        release_other(block, at.span, claim);
        return;
    }
    size_t stride = at.span->stride;
    rp_ticket ticket = rp_ticket_for(at.offset, at.index, at.span->kind);
    /* Nothing after the claim starts until it is done, so the fences are sent for first. */
    __builtin_prefetch(block - RP_FENCE);
    __builtin_prefetch(block + stride - RP_FENCE);
    _Atomic uint16_t *place = &at.span->states[at.index];
    uint16_t state = AB_LOAD(place);
    if (AB_UNLIKELY(state < RP_LIVE || !AB_CLAIM(place, state, RP_FREED))) {
        ab_report_bad_free(block, state != RP_NEVER_USED);
        return;
    }
    size_t size = size_in(state, stride);
    rp_check_claim(claim, size, block);
    if (AB_UNLIKELY(!rp_is_tiny(stride))) {
        release_roomy(block, size, at.span, ticket);
        return;
    }
    check_surroundings(at.span, at.index, block, size);
    if (AB_LIKELY(ab_options.wipe)) {
        rp_wipe_tiny(block, stride);
    }
    retire(ticket);
}

void ab_plugin_release(void *block) {
    release(block, NO_CLAIM);
}

void ab_plugin_release_sized(void *block, size_t size, size_t alignment) {
    release(block, (rp_claim){size, alignment});
}

/* ---- Measuring and resizing ---- */

size_t ab_plugin_usable_size(const void *block) {
    location at = locate(block);
    if (AB_UNLIKELY(!at.is_slot)) {
        return rp_extent_size(at.span ? rp_large_extent(at.span) : rp_huge_extent(block), block);
    }
    uint16_t state = AB_LOAD(&at.span->states[at.index]);
    return state >= RP_LIVE ? size_in(state, at.span->stride) : AB_NOT_A_BLOCK;
}

static void *resize_in_slot(location at, char *block, size_t size) {
    _Atomic uint16_t *place = &at.span->states[at.index];
    uint16_t state = AB_LOAD(place);
    size_t stride = at.span->stride, old_size = size_in(state, stride);
    if (state < RP_LIVE || !AB_CLAIM(place, state, live_state(size, stride))) {
        return NULL; /* another thread has freed it, and the core's own free will say so */
    }
    check_surroundings(at.span, at.index, block, old_size);
    rp_canary_place old = rp_place_canary(block, old_size, stride);
    *old.word &= ~old.mask;
    if (size < old_size) {
        memset(block + size, 0, old_size - size);
    }
    if (ab_options.canary) {
        rp_canary_place canary = rp_place_canary(block, size, stride);
        *canary.word ^= (*canary.word ^ rp_canary(at.span->secret, block)) & canary.mask;
    }
    return block;
}

void *ab_plugin_resize(void *block, size_t size) {
    location at = locate(block);
    if (AB_LIKELY(at.is_slot)) {
        bool same_class = size <= RP_MAX_SLOT_SIZE && rp_class_of(size) == at.span->kind;
        return same_class ? resize_in_slot(at, block, size) : NULL;
    }
    if (at.span != NULL) {
        return rp_large_resize(at.span, block, size);
    }
    rp_thread *self = this_thread();
    return self != NULL ? rp_huge_resize(block, size, &self->entropy) : NULL;
}
