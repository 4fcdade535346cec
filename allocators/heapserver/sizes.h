/* A direct-mapped cache of the sizes of live chunks, which spares realloc and malloc_usable_size a
 * round trip. It starts only in a program that keeps asking. An entry counts when both its copies
 * agree, so damage to one, or a race between threads, only sends the question to the server. */
#ifndef HEAPSERVER_SIZES_H
#define HEAPSERVER_SIZES_H

#include "twins.h"

#define SIZE_BITS 12 /* an entry's other bits are the high bits of its chunk */
#define SIZE_MASK ((1U << SIZE_BITS) - 1)

typedef _Atomic uint32_t size_entry;

typedef struct {
    size_entry *_Atomic first; /* NULL until it starts */
    size_entry *second;
} size_cache;

static inline void sizes_start(size_cache *self) {
    if (self->first == NULL && ab_options.size_cache_bits != 0) {
        twins made = twins_allocate(sizeof(size_entry) << ab_options.size_cache_bits);
        self->second = made.second;
        self->first = made.first;
    }
}

static inline size_t sizes_index(uint64_t chunk) {
    return chunk & (((size_t)1 << ab_options.size_cache_bits) - 1);
}

static inline bool sizes_is_for(uint32_t entry, uint64_t chunk) {
    return entry >> SIZE_BITS == chunk >> ab_options.size_cache_bits;
}

static inline void sizes_store(size_cache *self, size_entry *first, uint64_t chunk,
                               uint32_t entry) {
    atomic_store_explicit(&first[sizes_index(chunk)], entry, memory_order_relaxed);
    atomic_store_explicit(&self->second[sizes_index(chunk)], entry, memory_order_relaxed);
}

static inline void sizes_remember(size_cache *self, uint64_t chunk, uint64_t size) {
    size_entry *first = atomic_load_explicit(&self->first, memory_order_acquire);
    if (first != NULL) {
        uint64_t entry = chunk >> ab_options.size_cache_bits << SIZE_BITS | size;
        sizes_store(self, first, chunk,
                    size <= SIZE_MASK && entry <= UINT32_MAX ? (uint32_t)entry : 0);
    }
}

static inline void sizes_forget(size_cache *self, uint64_t chunk) {
    size_entry *first = atomic_load_explicit(&self->first, memory_order_acquire);
    if (first != NULL &&
        sizes_is_for(atomic_load_explicit(&first[sizes_index(chunk)], memory_order_relaxed),
                     chunk)) {
        sizes_store(self, first, chunk, 0);
    }
}

/* 0 if the size is not known. */
static inline uint64_t sizes_recall(size_cache *self, uint64_t chunk) {
    size_entry *first = atomic_load_explicit(&self->first, memory_order_acquire);
    if (first == NULL) {
        return 0;
    }
    uint32_t entry = atomic_load_explicit(&first[sizes_index(chunk)], memory_order_relaxed);
    uint32_t twin = atomic_load_explicit(&self->second[sizes_index(chunk)], memory_order_relaxed);
    return entry == twin && sizes_is_for(entry, chunk) ? entry & SIZE_MASK : 0;
}

#endif
