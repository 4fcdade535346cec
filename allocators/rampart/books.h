/* The metadata of a slab, which lies far from its slots and outlives its pages. In order, it is a
 * bitmap of the free slots, a header, the state of each slot, and then what the options need: the
 * three bitmaps of holds.c, and a label for each slot. */
#ifndef RP_BOOKS_H
#define RP_BOOKS_H

#include "spans.h"

/* The lock of the slab's arena guards the header and the bitmaps. */
typedef struct {
    _Alignas(8) uint16_t parked;
    _Atomic uint16_t held;
    bool waiting; /* the slab is closed, and cannot be reused until its parked slots are free */
    atomic_bool open;
} rp_book;

/* The slots that were held in an even or an odd epoch, and those of either that are parked. */
enum { RP_HELD_EVEN, RP_HELD_ODD, RP_HELD_PARKED, RP_HOLD_BITMAPS };

static inline size_t rp_bitmap_words(size_t slots) {
    return (slots + 63) / 64;
}

static inline rp_book *rp_book_of(const rp_span *slab) {
    return (rp_book *)slab->states - 1;
}

static inline uint64_t *rp_free_bitmap(const rp_span *slab) {
    return (uint64_t *)rp_book_of(slab) - rp_bitmap_words(slab->slots);
}

static inline size_t rp_state_bytes(size_t slots) {
    return ab_round_up(slots * sizeof(uint16_t), sizeof(uint64_t));
}

static inline uint64_t *rp_hold_bitmap(const rp_span *slab, unsigned which) {
    uint64_t *first = (uint64_t *)((char *)slab->states + rp_state_bytes(slab->slots));
    return first + which * rp_bitmap_words(slab->slots);
}

static inline rp_label *rp_labels_of(const rp_span *slab) {
    return (rp_label *)rp_hold_bitmap(slab, ab_options.sweep ? RP_HOLD_BITMAPS : 0);
}

static inline size_t rp_book_bytes(size_t slots) {
    size_t bitmaps = ab_options.sweep ? 1 + RP_HOLD_BITMAPS : 1;
    return bitmaps * rp_bitmap_words(slots) * sizeof(uint64_t) + sizeof(rp_book) +
           rp_state_bytes(slots) + (rp_uses_labels() ? slots * sizeof(rp_label) : 0);
}

/* Whether a span is a slab that has metadata. Another thread may be opening it. */
static inline bool rp_has_book(const rp_span *span) {
    return __atomic_load_n(&span->slots, __ATOMIC_ACQUIRE) != 0;
}

#endif
