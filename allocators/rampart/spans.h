/* The address space of every block but the huge ones. It is cut into units of 32 KiB, or more with
 * larger pages, and 64 units make a chunk.
 *
 * A span is a run of units whose last page is never opened. It is either a slab of slots or the
 * home of one large block. It keeps its kind for the life of the process, so a dangling pointer
 * never meets a block of another size class. */
#ifndef RP_SPANS_H
#define RP_SPANS_H

#include "classes.h"
#include "entropy.h"
#include "extents.h"
#include "labels.h"
#include "toolkit/atomics.h"

#include <sys/queue.h>

#define RP_LEAST_UNIT_SHIFT 15
#define RP_CHUNK_UNITS 64
/* A slab's kind is its size class. The kinds above those are large spans, by their length. */
#define RP_LARGE_KIND(units) (RP_CLASSES + (units))

/* How the closed pages of a span are kept inaccessible. pages.h compares the ways. */
typedef enum {
    RP_NOT_A_SPAN,
    RP_SKIPPED, /* not a span either: a unit under guard markers that will never be used */
    RP_UNMAPPED,
    RP_MARKED,
    RP_PARTLY_MARKED, /* markers once failed, so some closed pages may be accessible */
    RP_UNGUARDED,
} rp_barrier;

typedef struct rp_span rp_span;
typedef TAILQ_HEAD(rp_span_list, rp_span) rp_span_list;

/* The record of a span is one cache line in a table that has an entry for each unit. */
struct rp_span {
    _Alignas(64) uint32_t stride;
    uint32_t reciprocal; /* 2^32 / stride, rounded up */
    uint16_t slots;      /* 0 in anything but a slab */
    uint16_t free_slots;
    uint8_t kind;
    union {
        uint8_t arena;  /* of a slab */
        rp_label label; /* of a large block */
    };
    _Atomic uint8_t barrier;
    uint8_t back; /* in the entry of a later unit, the distance to the first unit of its span */
    union {
        struct { /* of a slab */
            _Atomic uint16_t *states;
            uint64_t secret;
            TAILQ_ENTRY(rp_span) by_age;
        };
        struct { /* of a large block */
            rp_extent extent;
            struct rp_history *history;
        };
    };
    TAILQ_ENTRY(rp_span) by_kind;
};

typedef struct {
    char *base;
    rp_span *spans;
    _Atomic size_t used; /* the bytes of address space that have been cut into chunks */
    unsigned unit_shift; /* read it with rp_unit_shift */
    atomic_bool guards_are_cheap;
} rp_space;

#pragma GCC visibility push(hidden)

extern rp_space rp_heap;

void rp_spans_init(void);

/* Returns a closed span of this kind, or NULL if there is no space. It prefers a span that was
 * given back to a new one. */
rp_span *rp_span_take(unsigned kind, rp_entropy *entropy);
void rp_span_give(rp_span *span);
/* Whether no span of this kind is left to take, and no addresses to cut one from. */
bool rp_spans_are_exhausted(unsigned kind);

/* Unmaps all but the first `kept` bytes of a span that has guard markers. */
bool rp_span_unmap(rp_span *span, size_t kept);

/* Makes the first `kept` bytes of a span a mapping of their own, between unmapped pages. It refuses
 * once it has done so for many spans, since each mapping slows fork. */
bool rp_span_set_apart(rp_span *span, size_t kept);

/* Call this when the kernel has refused memory, since it may be counting marked pages against a
 * limit. It unmaps those that are not in use. */
void rp_spans_unmap_unused(void);

bool rp_span_table_lies_at(const void *address);

/* Calls `visit` for every span, open or closed. Other threads may be using them meanwhile. */
void rp_spans_visit(void (*visit)(const rp_span *span, ab_usage *usage), ab_usage *usage);

#pragma GCC visibility pop

/* x86-64 has only one page size, and a constant saves several instructions in each call. */
static inline unsigned rp_unit_shift(void) {
#ifdef __x86_64__
    return RP_LEAST_UNIT_SHIFT;
#else
    return rp_heap.unit_shift;
#endif
}

static inline size_t rp_unit_size(void) {
    return (size_t)1 << rp_unit_shift();
}

static inline size_t rp_offset_of(const void *address) {
    return (uintptr_t)address - (uintptr_t)rp_heap.base;
}

static inline bool rp_in_spans(size_t offset) {
    return offset < atomic_load_explicit(&rp_heap.used, memory_order_acquire);
}

/* Whether more guards would use up nothing that is scarce: mappings, addresses or a memory limit.
 */
static inline bool rp_guards_are_cheap(void) {
    return AB_LOAD(&rp_heap.guards_are_cheap);
}

static inline rp_span *rp_span_at(size_t offset) {
    return &rp_heap.spans[offset >> rp_unit_shift()];
}

/* Returns the span that any address lies in, or NULL. */
static inline rp_span *rp_span_holding(const void *address) {
    size_t offset = rp_offset_of(address);
    if (!rp_in_spans(offset)) {
        return NULL;
    }
    rp_span *span = rp_span_at(offset) - rp_span_at(offset)->back;
    return AB_LOAD(&span->barrier) > RP_SKIPPED ? span : NULL;
}

static inline char *rp_span_start(const rp_span *span) {
    return rp_heap.base + ((size_t)(span - rp_heap.spans) << rp_unit_shift());
}

static inline bool rp_has_markers(const rp_span *span) {
    return span->barrier == RP_MARKED || span->barrier == RP_PARTLY_MARKED;
}

#endif
