/* The page allocator: runs of pages from one region, which merge when they are free. */
#ifndef METALLOC_SPANS_H
#define METALLOC_SPANS_H

#include "table.h"

#include <sys/queue.h>

typedef enum { SPAN_FREE, SPAN_SLAB, SPAN_BLOCK } span_use;

typedef struct span {
    char *start;
    /* Of a slab. Any other span has no slots. */
    _Atomic uint16_t *states;
    uint32_t slot_size, slot_reciprocal;
    uint16_t slot_count, carved, taken, first_free;
    uint8_t class;

    uint8_t use;
    uint32_t pages;
    union {
        size_t dirty_pages;        /* free: at least as many as are resident */
        _Atomic size_t block_size; /* a block: as requested, or AB_NOT_A_BLOCK */
    };
    LIST_ENTRY(span) link;
} span;

typedef LIST_HEAD(, span) span_list;

#pragma GCC visibility push(hidden)
extern ab_region heap, span_map;
extern _Atomic size_t heap_top;

void spans_open_regions(void);
void spans_init(void);
/* NULL if there is no memory. `is_zero` tells whether the pages have never been used. */
span *span_take(size_t pages, span_use use, bool *is_zero);
void span_give(span *given);
bool spans_have_free(size_t pages);
#pragma GCC visibility pop

static inline bool in_heap(const void *address) {
    return (uintptr_t)address - (uintptr_t)heap.base <
           atomic_load_explicit(&heap_top, memory_order_acquire);
}

static inline span **span_slot(const void *address) {
    return (span **)span_map.base + ((uintptr_t)address - (uintptr_t)heap.base) / PAGE;
}

/* For an address in the heap. Of a free span only the first and last page give it, and the others
 * give NULL. */
static inline span *span_at(const void *address) {
    return *span_slot(address);
}

#endif
