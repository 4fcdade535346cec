/* Starting rampart, and allocating and freeing a block. docs/allocators/rampart.md has the design.
 */
#include "huge.h"
#include "large.h"
#include "slots.h"
#include "spares.h"
#include "sweep.h"
#include "tags.h"

#define NO_CLAIM ((rp_claim){0})
/* A smaller block that grows gets no spare room. Copying it is cheap, and the room would be
 * resident memory. */
#define LEAST_SIZE_WITH_ROOM ((size_t)16 << 10)

void ab_plugin_init(void) {
    rp_tags_init();
    rp_entropy_init();
    rp_contents_init();
    rp_misuse_init();
    rp_spans_init();
    rp_huge_init();
    rp_large_init();
    rp_spares_init();
    rp_slabs_init();
    rp_caches_init();
    if (ab_options.sweep) {
        rp_sweep_init();
    }
    if (ab_options.check_family) {
        ab_watch_operators();
    }
    ab_copies_init(ab_options.check_copies);
}

/* The wait is uniform from 1 to 2N - 1, so its mean is N and the next sample cannot be foreseen. */
static void schedule_sample(rp_thread *self) {
    uint64_t period = ab_options.sample;
    self->until_sample =
        period != 0 ? 1 + (int64_t)(rp_random_word(&self->entropy) % (2 * period - 1)) : INT64_MAX;
}

void ab_plugin_thread_start(ab_thread *thread) {
    rp_caches_start((rp_thread *)thread);
    schedule_sample((rp_thread *)thread);
}

/* The next owner inherits the quarantine, because ending a thread must not hasten reuse. */
void ab_plugin_thread_exit(ab_thread *thread) {
    rp_caches_flush((rp_thread *)thread);
}

void ab_plugin_fork_child(void) {
    ab_idle_fork_child();
    if (ab_options.sweep) {
        rp_sweep_fork_child();
    }
    if (ab_current_thread != NULL) {
        ab_plugin_thread_start(ab_current_thread);
    }
}

/* ---- Allocating ---- */

AB_SLOW static void *hand_out_written(rp_ticket ticket, size_t size);

/* The caller knows the stride from the size, sooner than it could be read from the slab. */
static inline void *hand_out(rp_ticket ticket, size_t size, size_t stride, bool zeroed) {
    const rp_span *slab = rp_slab_of(ticket);
    char *block = rp_heap.base + rp_ticket_offset(ticket);
    _Atomic uint16_t *state = &slab->states[rp_ticket_index(ticket)];
    if (block == NULL) {
        __builtin_unreachable();
    }
    if (stride >= RP_MIN_STRIDE) { /* the slot is not that of an empty block */
        /* A new slot that is alone between guards needs no check: no write can have reached it. */
        bool untouched = stride > RP_MAX_TABLED_SIZE + RP_FENCE && slab->slots == 1 &&
                         AB_LOAD(state) == RP_NEVER_USED;
        if (AB_LIKELY(rp_checks_freed && !untouched) &&
            AB_UNLIKELY(!rp_slot_is_zero(block, stride))) {
            return hand_out_written(ticket, size);
        }
        if (AB_LIKELY(ab_options.canary)) {
            rp_canary_place place = rp_place_canary(block, size, stride);
            *place.word = rp_canary(slab->secret, block) & place.mask;
        }
    }
    atomic_store_explicit(state, rp_live_state(size, stride), memory_order_release);
    return zeroed && AB_UNLIKELY(!rp_checks_freed) ? ab_unchecked.fill(block, 0, size) : block;
}

/* A report may return. Making it from a tail call spares the fast path from saving registers. */
AB_SLOW static void *hand_out_written(rp_ticket ticket, size_t size) {
    size_t stride = rp_classes[rp_ticket_class(ticket)].stride;
    rp_report_written(rp_heap.base + rp_ticket_offset(ticket), stride);
    return hand_out(ticket, size, stride, false);
}

static bool gets_whole_pages(size_t size) {
    return AB_UNLIKELY((size & (ab_page_size - 1)) == 0) &&
           size - 1 < RP_PAGE_CLASSES * RP_CLASS_PAGE && ab_options.whole_pages &&
           rp_guards_are_cheap();
}

static unsigned class_for(size_t size, size_t alignment) {
    unsigned class = rp_class_of(size);
    while (AB_UNLIKELY((rp_classes[class].stride & (alignment - 1)) != 0)) {
        class++;
    }
    return class;
}

/* `room` is the size that the block should be able to grow to in place, and is at least `size`. */
typedef struct {
    size_t size, room, alignment;
    bool zeroed, sampled;
} request;

static inline void *place(rp_thread *self, request wanted) {
    size_t size = wanted.size, alignment = wanted.alignment;
    bool in_slot = wanted.room <= RP_MAX_SLOT_SIZE && alignment <= RP_MAX_SLOT_ALIGNMENT &&
                   (size != 0 || alignment == AB_MIN_ALIGNMENT);
    if (AB_UNLIKELY(!in_slot || wanted.sampled)) {
        return rp_large_fits(wanted.room, alignment)
                   ? rp_large_allocate(size, wanted.room, alignment, wanted.sampled, &self->entropy)
                   : rp_huge_allocate(size, wanted.room, alignment, &self->entropy);
    }
    unsigned class = gets_whole_pages(size)
                         ? RP_FENCED_CLASSES + (unsigned)(size / RP_CLASS_PAGE) - 1
                         : class_for(wanted.room, alignment);
    rp_ticket ticket;
    if (AB_UNLIKELY(!rp_cache_take(&self->caches[class], &ticket))) {
        ticket = rp_cache_refill_and_take(self, class);
    }
    return AB_LIKELY(ticket != RP_NO_TICKET)
               ? hand_out(ticket, size, rp_classes[class].stride, wanted.zeroed)
               : NULL;
}

/* Memory may have been refused because of a limit that rampart's spare pages count against. A
 * request for more than all the spans together cannot be helped by giving those up. */
AB_SLOW static void *place_after_trimming(rp_thread *self, size_t size, size_t alignment,
                                          bool zeroed) {
    if (!rp_spares_trim() && size > rp_heap.used + (ab_options.sweep ? rp_circle.bytes : 0)) {
        return NULL;
    }
    rp_caches_trim(self);
    if (ab_options.sweep) {
        rp_sweep_now();
    }
    rp_slabs_trim();
    rp_spans_unmap_unused();
    return place(self, (request){size, size, alignment, zeroed, false});
}

AB_SLOW __attribute__((flatten)) static void *allocate_any(size_t size, size_t room,
                                                           size_t alignment, bool zeroed) {
    rp_thread *self = rp_this_thread();
    if (AB_UNLIKELY(self == NULL)) {
        return NULL;
    }
    bool sampled = --self->until_sample == 0;
    if (AB_UNLIKELY(sampled)) {
        schedule_sample(self);
        room = size;
    }
    zeroed &= !rp_is_tagging();
    void *block = place(self, (request){size, room, alignment, zeroed, sampled});
    block = AB_LIKELY(block != NULL) ? block : place_after_trimming(self, size, alignment, zeroed);
    return rp_is_tagging() && block != NULL ? rp_tags_begin(block, size, &self->entropy) : block;
}

/* Returns false if the block must be sampled or tagged, or if its cache is low. */
static inline bool take_cached(size_t class, rp_ticket *ticket) {
    rp_thread *self = (rp_thread *)ab_current_thread;
    if (AB_UNLIKELY(self == NULL || self->until_sample <= 1 || rp_is_tagging() ||
                    !rp_cache_take(&self->caches[class], ticket))) {
        return false;
    }
    self->until_sample--;
    return true;
}

AB_SLOW __attribute__((flatten)) static void *allocate_tabled(size_t size, bool zeroed) {
    size_t class = rp_tabled_class(size);
    rp_ticket ticket;
    if (AB_LIKELY(take_cached(class, &ticket))) {
        rp_cache_prefetch(&((rp_thread *)ab_current_thread)->caches[class],
                          rp_classes[class].stride);
        return hand_out(ticket, size, rp_classes[class].stride, zeroed);
    }
    return allocate_any(size, size, AB_MIN_ALIGNMENT, zeroed);
}

void *ab_plugin_allocate(size_t size, size_t alignment, bool zeroed) {
    if (alignment == AB_MIN_ALIGNMENT && AB_LIKELY(size - 1 < RP_TINY_STRIDE - RP_FENCE)) {
        size_t class = rp_tabled_class(size);
        rp_ticket ticket;
        if (class - 1 >= RP_TINY_CLASSES) {
            __builtin_unreachable();
        }
        if (AB_LIKELY(take_cached(class, &ticket))) {
            return hand_out(ticket, size, rp_tiny_stride(class), zeroed);
        }
    } else if (alignment == AB_MIN_ALIGNMENT && size <= RP_MAX_TABLED_SIZE) {
        return allocate_tabled(size, zeroed);
    }
    return allocate_any(size, size, alignment, zeroed);
}

/* Room in a large or huge block costs only addresses, while every move faults the whole block in
 * again. Such a block therefore gets more room than the core asks for. */
void *ab_plugin_allocate_growing(size_t size, size_t room) {
    if (room > RP_MAX_SLOT_SIZE && rp_large_fits(size, AB_MIN_ALIGNMENT) && rp_guards_are_cheap()) {
        room = 8 * size;
    }
    return allocate_any(size, size >= LEAST_SIZE_WITH_ROOM ? room : size, AB_MIN_ALIGNMENT, false);
}

/* ---- Freeing ---- */

/* The bytes of the block and its canary. The rest of the slot stays zero all along. */
static inline size_t bytes_in_use(size_t size, size_t stride) {
    return size + RP_FENCE < stride - RP_FENCE ? size + RP_FENCE : stride - RP_FENCE;
}

static inline void wipe_and_check(const rp_span *slab, size_t index, char *block, size_t size) {
    if (AB_LIKELY(slab->kind < RP_FENCED_CLASSES)) {
        rp_check_surroundings(slab, index, block, size);
    }
    size_t used = bytes_in_use(size, slab->stride), spare = slab->stride - RP_FENCE - used;
    /* A write to a shorter gap is found later, by the check before the slot is reused. */
    if (AB_UNLIKELY(spare >= 256) && rp_checks_freed && !ab_is_zero(block + used, spare)) {
        rp_report_stray_write(block, size, rp_first_nonzero(block + used, spare));
        used += spare;
    }
    if (AB_LIKELY(ab_options.wipe)) {
        rp_wipe(block, used);
    }
}

AB_SLOW static void release_other(void *block, rp_span *span, rp_claim claim) {
    if (span == NULL) {
        rp_huge_release(block, claim);
    } else if (rp_large_extent(span) != NULL) {
        rp_thread *self = rp_this_thread();
        rp_large_release(span, block, claim, self != NULL ? &self->entropy : NULL);
    } else {
        rp_report_bad_free(block, false);
    }
    if (ab_options.sweep) {
        rp_sweep_tend();
    }
}

/* Frees any block, and makes any report that is due. */
AB_SLOW __attribute__((flatten)) static void release_any(char *block, rp_claim claim) {
    rp_location at = rp_locate(block);
    if (AB_UNLIKELY(!at.is_slot)) {
        release_other(block, at.span, claim);
        return;
    }
    size_t stride = at.span->stride;
    /* The atomic claim holds up every later load, so the fences are fetched before it. */
    __builtin_prefetch(block - RP_FENCE);
    __builtin_prefetch(block + stride - RP_FENCE);
    _Atomic uint16_t *place = &at.span->states[at.index];
    uint16_t state = AB_LOAD(place);
    if (AB_UNLIKELY(state < RP_LIVE || !AB_CLAIM(place, state, RP_FREED))) {
        rp_report_bad_free(block, state != RP_NEVER_USED);
        return;
    }
    size_t size = rp_size_in(state, stride);
    rp_check_claim(claim, size, block);
    if (AB_LIKELY(at.span->kind != RP_EMPTY_CLASS)) {
        wipe_and_check(at.span, at.index, block, size);
    }
    rp_thread *self = rp_this_thread();
    if (AB_LIKELY(self != NULL)) { /* with no memory for a quarantine, the slot is never reused */
        rp_quarantine_add(self, rp_ticket_for(at.span, at.offset, at.index),
                          rp_classes[at.span->kind].charge);
    }
}

/* Frees a tiny block with which nothing is wrong. Otherwise it changes nothing and returns false.
 */
static inline bool release_tiny(char *block, rp_claim claim) {
    size_t offset = rp_offset_of(block);
    if (AB_UNLIKELY(!rp_in_spans(offset))) {
        return false;
    }
    const rp_span *slab = rp_span_at(offset);
    size_t stride = slab->stride, index;
    if (AB_UNLIKELY(!rp_is_tiny(stride) || !rp_starts_tiny_slot(slab, offset, &index) ||
                    ab_current_thread == NULL)) {
        return false;
    }
    _Atomic uint16_t *place = &slab->states[index];
    uint16_t state = AB_LOAD(place);
    size_t size = rp_size_in(state, stride);
    if (AB_UNLIKELY(state < RP_LIVE || !rp_is_exact(claim, size) ||
                    !rp_is_undamaged(slab, index, block, size) ||
                    !AB_CLAIM(place, state, RP_FREED))) {
        return false;
    }
    if (AB_LIKELY(ab_options.wipe)) {
        rp_wipe_tiny(block, stride);
    }
    rp_quarantine_add((rp_thread *)ab_current_thread, rp_ticket_for(slab, offset, index),
                      RP_MIN_CHARGE);
    return true;
}

static inline void release(char *block, rp_claim claim) {
    if (!release_tiny(block, claim)) {
        release_any(block, claim);
    }
}

/* A live slot with another tag has been freed and reused since the pointer was made. */
AB_SLOW __attribute__((flatten)) static void release_labelled(void *pointer, rp_claim claim) {
    char *block = rp_untagged(pointer);
    if (rp_is_tagging() && !rp_tags_match(pointer) && rp_size_of(block) != AB_NOT_A_BLOCK) {
        rp_report_bad_free(block, true);
        return;
    }
    if (ab_options.check_family) {
        rp_end_family(block, RP_BY_MALLOC);
    }
    if (rp_is_tagging()) {
        rp_tags_end(pointer);
    }
    release(block, claim);
}

void ab_plugin_release(void *block) {
    if (rp_uses_labels()) {
        release_labelled(block, NO_CLAIM);
    } else {
        release(block, NO_CLAIM);
    }
}

void ab_plugin_release_sized(void *block, size_t size, size_t alignment) {
    if (rp_uses_labels()) {
        release_labelled(block, (rp_claim){size, alignment});
    } else {
        release(block, (rp_claim){size, alignment});
    }
}
