/* The page allocator. It hands out spans, which are runs of pages from one region, and merges
 * neighbouring spans when they are free. */
#ifndef METALLOC_SPANS_H
#define METALLOC_SPANS_H

#include "table.h"

#include <sys/queue.h>

typedef enum { SPAN_FREE, SPAN_SLAB, SPAN_BLOCK } span_use;

typedef struct span {
    char *start;
    /* These fields describe a slab. Any other span has a slot_count of 0. */
    _Atomic uint16_t *states;
    uint32_t slot_size, slot_reciprocal;
    uint16_t slot_count, carved, taken, first_free;
    uint8_t class;
    bool trimmed; /* No slot has come back since its free pages were last discarded. */

    uint8_t use;
    uint32_t pages;
    union {
        size_t dirty_pages;        /* A free span has at most this many resident pages. */
        _Atomic size_t block_size; /* A block's requested size, or AB_NOT_A_BLOCK. */
    };
    LIST_ENTRY(span) link;
} span;

typedef LIST_HEAD(, span) span_list;

#pragma GCC visibility push(hidden)
extern ab_region heap, span_map;
extern _Atomic size_t heap_top;
/* Whether some addresses below the top are another mapping's, which the heap has stepped around. */
extern atomic_bool heap_has_gaps;

void spans_open_regions(void);
void spans_init(void);
/* Returns NULL if there is no memory. It sets `is_zero` if the pages have never been used. */
span *span_take(size_t pages, span_use use, bool *is_zero);
void span_give(span *given);
bool spans_have_free(size_t pages);

/* Gives every free span's pages back to the kernel, and returns whether any were resident. */
bool spans_trim(void);
/* Adds the blocks that are spans and the free spans. Slabs are left to slabs_usage. */
void spans_usage(ab_usage *usage);
/* Discards the system's pages that lie wholly inside a range, and returns whether there are any. */
bool discard_within(const void *start, const void *end);
#pragma GCC visibility pop

static inline bool in_heap(const void *address) {
    return (uintptr_t)address - (uintptr_t)heap.base <
           atomic_load_explicit(&heap_top, memory_order_acquire);
}

static inline span **span_slot(const void *address) {
    return (span **)span_map.base + ((uintptr_t)address - (uintptr_t)heap.base) / PAGE;
}

/* Returns the span that holds an address in the heap. A free span is recorded only at its first and
 * last pages, and the pages between give NULL. */
static inline span *span_at(const void *address) {
    return *span_slot(address);
}

#endif
