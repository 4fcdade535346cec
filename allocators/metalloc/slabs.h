/* The free lists of the size classes. A slab is a span of equal slots, and keeps its alignment
 * class until all of them are free and its pages go back to the page allocator. */
#ifndef METALLOC_SLABS_H
#define METALLOC_SLABS_H

#include "classes.h"
#include "spans.h"

/* The state of each slot is kept away from the heap. A live block's state is its requested size
 * plus one. For a slot in its slab's free list, the low bits are the index of the next slot. */
enum {
    SLOT_UNUSED = 0,
    SLOT_NODE = 0x7fff,
    SLOT_FREE = 0x8000,
    SLOT_FREED = SLOT_FREE | 0x4000, /* The slot is free, and has held a block before. */
    SLOT_LINK = 0x3fff,
};

typedef struct {
    char *block;
    _Atomic uint16_t *state;
} slot;

#pragma GCC visibility push(hidden)
void slabs_init(void);
/* Returns how many slots it took, which is 0 only if there is no memory. If it had to make a slab,
 * it adds that slab's bytes to `growth`. */
size_t slabs_take(unsigned class, slot *slots, size_t wanted, size_t *growth);
void slabs_give(unsigned class, const slot *slots, size_t count);

/* Dissolves empty slabs, and gives the kernel the pages of the others that hold only free slots. */
bool slabs_trim(void);
/* Adds a class's slabs. `cached` is the number of its slots that lie in thread caches. */
void slabs_usage(unsigned class, size_t cached, ab_usage *usage);
#pragma GCC visibility pop

static inline bool is_live(uint16_t state) {
    return state != SLOT_UNUSED && state < SLOT_NODE;
}

static inline uint16_t state_of(slot of) {
    return atomic_load_explicit(of.state, memory_order_relaxed);
}

static inline void set_state(slot of, size_t state) {
    atomic_store_explicit(of.state, (uint16_t)state, memory_order_relaxed);
}

/* Finds the slot that holds an address of the span. It returns false if no slot does. */
static inline bool slot_at(const span *slab, const void *address, slot *found) {
    size_t index = (size_t)((const char *)address - slab->start) * slab->slot_reciprocal >> 32;
    if (index >= slab->slot_count) {
        return false;
    }
    *found = (slot){slab->start + index * slab->slot_size, &slab->states[index]};
    return true;
}

#endif
