/* The address space of everything but huge blocks. It is cut into units of 32 KiB, or more with
 * larger pages. A span is one or more units whose last page is never opened, and is either a slab
 * of slots or the home of one large block. It keeps its kind for the life of the process, so a
 * dangling pointer never meets a block of another size class. */
#ifndef RP_SPANS_H
#define RP_SPANS_H

#include "classes.h"
#include "entropy.h"
#include "extents.h"
#include "toolkit/atomics.h"

#include <sys/queue.h>

#define RP_CHUNK_UNITS 64
/* The kinds below RP_CLASSES are slabs of that class. */
#define RP_LARGE_KIND(units) (RP_CLASSES + (units))

typedef struct rp_span rp_span;
typedef TAILQ_HEAD(rp_span_list, rp_span) rp_span_list;

/* One cache line in a table of its own. It is all zeros where no span starts. */
struct rp_span {
    _Alignas(64) uint32_t stride;
    uint32_t reciprocal; /* 2^32 / stride, rounded up */
    uint16_t slots;      /* 0 in anything but a slab */
    uint16_t free_slots;
    uint8_t kind;
    uint8_t barrier;
    uint8_t arena;
    union {
        struct {
            _Atomic uint16_t *states;
            uint64_t secret;
            TAILQ_ENTRY(rp_span) by_age;
        };
        struct {
            rp_extent extent;
            struct rp_history *history;
        };
    };
    TAILQ_ENTRY(rp_span) by_kind;
};

typedef struct {
    char *base;
    rp_span *spans;
    _Atomic size_t used;
    unsigned unit_shift;
    size_t unit_mask;
    size_t plenty; /* see rp_guards_are_cheap */
} rp_space;

#pragma GCC visibility push(hidden)

extern rp_space rp_heap;

void rp_spans_init(void);

/* A closed span of this kind, one that was given back if there is any. NULL if space has run out.
 */
rp_span *rp_span_take(unsigned kind, unsigned units, rp_entropy *entropy);
void rp_span_give(rp_span *span);

/* Opening makes pages of a span accessible and zero. Closing returns them to the system, and makes
 * them inaccessible unless guards are off or have run out. */
bool rp_pages_open(const rp_span *span, char *start, size_t size);
void rp_pages_close(const rp_span *span, char *start, size_t size);

#pragma GCC visibility pop

static inline size_t rp_offset_of(const void *address) {
    return (uintptr_t)address - (uintptr_t)rp_heap.base;
}

static inline bool rp_in_spans(size_t offset) {
    return offset < atomic_load_explicit(&rp_heap.used, memory_order_acquire);
}

/* Whether extra guards cost neither mappings nor addresses that might be missed. */
static inline bool rp_guards_are_cheap(void) {
    return AB_LOAD(&rp_heap.used) < rp_heap.plenty;
}

static inline rp_span *rp_span_at(size_t offset) {
    return &rp_heap.spans[offset >> rp_heap.unit_shift];
}

static inline char *rp_span_start(const rp_span *span) {
    return rp_heap.base + ((size_t)(span - rp_heap.spans) << rp_heap.unit_shift);
}

#endif
