/* A direct-mapped cache of the sizes of live chunks, which spares realloc and malloc_usable_size a
 * round trip. It starts only in a program that keeps asking for sizes. An entry counts only when
 * both of its copies agree, so damage to one copy, or a race between threads, merely sends the
 * question to the server. */
#ifndef HEAPSERVER_SIZES_H
#define HEAPSERVER_SIZES_H

#include "protocol.h"
#include "twins.h"

/* An entry holds a size, and above it the bits of the chunk that its index does not give. */
typedef _Atomic uint64_t size_entry;

typedef struct {
    size_entry *_Atomic first; /* NULL until the cache starts */
    size_entry *second;
} size_cache;

static inline void sizes_start(size_cache *self) {
    if (self->first == NULL && ab_options.size_cache_bits != 0) {
        twins made = twins_allocate(sizeof(size_entry) << ab_options.size_cache_bits);
        self->second = made.second;
        self->first = made.first;
    }
}

static inline uint64_t sizes_tag(uint64_t chunk) {
    return chunk >> ab_options.size_cache_bits;
}

/* Mixing the tag in spreads the huge chunks, whose low bits are all zero. */
static inline size_t sizes_index(uint64_t chunk) {
    return (chunk ^ sizes_tag(chunk)) & (((size_t)1 << ab_options.size_cache_bits) - 1);
}

/* Returns how many bits an entry has for the size. */
static inline uint64_t sizes_width(void) {
    return 64 - CHUNK_BITS + ab_options.size_cache_bits;
}

static inline bool sizes_is_for(uint64_t entry, uint64_t chunk) {
    return entry >> sizes_width() == sizes_tag(chunk);
}

static inline void sizes_store(size_cache *self, size_entry *first, uint64_t chunk,
                               uint64_t entry) {
    size_t index = sizes_index(chunk);
    atomic_store_explicit(&first[index], entry, memory_order_relaxed);
    atomic_store_explicit(&self->second[index], entry, memory_order_relaxed);
}

static inline void sizes_remember(size_cache *self, uint64_t chunk, uint64_t size) {
    size_entry *first = atomic_load_explicit(&self->first, memory_order_acquire);
    if (first != NULL) {
        bool fits = size >> sizes_width() == 0;
        sizes_store(self, first, chunk, fits ? sizes_tag(chunk) << sizes_width() | size : 0);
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

/* Returns 0 if the size is not known. */
static inline uint64_t sizes_recall(size_cache *self, uint64_t chunk) {
    size_entry *first = atomic_load_explicit(&self->first, memory_order_acquire);
    if (first == NULL) {
        return 0;
    }
    size_t index = sizes_index(chunk);
    uint64_t entry = atomic_load_explicit(&first[index], memory_order_relaxed);
    uint64_t twin = atomic_load_explicit(&self->second[index], memory_order_relaxed);
    uint64_t size = entry & (((uint64_t)1 << sizes_width()) - 1);
    return entry == twin && sizes_is_for(entry, chunk) ? size : 0;
}

#endif
