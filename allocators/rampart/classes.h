/* Size classes. A slot takes `stride` bytes, which are the room for a block and an 8-byte fence. */
#ifndef RP_CLASSES_H
#define RP_CLASSES_H

#include "toolkit/classes.h"

#define RP_FENCE ((size_t)8)
#define RP_FENCED_CLASSES 68
/* After the classes with fences comes one for each multiple of 4 KiB up to 64 KiB. Such a block
 * fills its slab's pages exactly, so its fence falls in the guard and is never written or read. */
#define RP_PAGE_CLASSES 16
#define RP_CLASS_PAGE ((size_t)4096)
#define RP_CLASSES (RP_FENCED_CLASSES + RP_PAGE_CLASSES)
#define RP_EMPTY_CLASS 0 /* for malloc(0); its slots are addresses with no memory behind them */
#define RP_MIN_STRIDE ((size_t)32)
#define RP_MAX_SLOT_SIZE (((size_t)128 << 10) - RP_FENCE)
#define RP_MAX_SLOT_ALIGNMENT ((size_t)4096)
#define RP_MAX_TABLED_SIZE ((size_t)4096 - RP_FENCE)
#define RP_TABLED_CLASSES 28
#define RP_MAX_SLOTS 4096 /* in a slab */
#define RP_MAX_BATCH 64
#define RP_MIN_CHARGE 256

typedef struct {
    uint32_t stride;
    uint32_t charge;     /* what a slot counts for in the quarantine's budget */
    uint32_t slab_bytes; /* of the pages that a slab opens */
    uint16_t slots;      /* in a slab */
    uint8_t units;       /* of address space that a slab takes */
    uint8_t batch;       /* slots that move between a thread and an arena at once */
    uint8_t keep;        /* most slots in a thread's cache */
    uint8_t low;         /* the cache is refilled at this level, so that there is always a choice */
} __attribute__((aligned(32))) rp_class;

#pragma GCC visibility push(hidden)

extern rp_class rp_classes[RP_CLASSES];
extern uint8_t rp_class_table[RP_MAX_TABLED_SIZE / 8 + 1];

void rp_classes_init(size_t unit_size);

#pragma GCC visibility pop

static inline unsigned rp_tabled_class(size_t size) {
    return rp_class_table[(size + 7) / 8];
}

/* Strides rise in steps of 16 up to 128. Each doubling then has four steps up to 4,096, and eight
 * beyond that. */
static inline unsigned rp_class_of(size_t size) {
    if (AB_LIKELY(size <= RP_MAX_TABLED_SIZE)) {
        return rp_tabled_class(size);
    }
    return RP_TABLED_CLASSES + ab_step_of(size + RP_FENCE - 1, 12, 3);
}

#endif
