/* Four bits for each granule of the heap.
 *
 * `delimiter` marks the first granule of every chunk, and the top of the heap. `value` is set at
 * the first and last granules of an allocated chunk, and at the top. A chunk that spans three words
 * or more keeps its size in the value words next to its first and its last. */
#ifndef HEAPSERVER_BITMAP_H
#define HEAPSERVER_BITMAP_H

#include "protocol.h"

typedef enum {
    DELIMITER,
    VALUE,
    PROMISED,  /* pre-allocated, and not known to have reached the program */
    WAS_FREED, /* outlasts coalescing, to tell a double free from an invalid one */
    PLANES,
} plane;

/* Interleaved, so that all the bits of a small chunk are in one cache line. */
extern uint64_t (*bitmap)[PLANES] __attribute__((visibility("hidden")));

static inline bool bit(plane which, uint64_t at) {
    return bitmap[at / 64][which] >> at % 64 & 1;
}

static inline void put_bit(plane which, uint64_t at, bool set) {
    uint64_t *word = &bitmap[at / 64][which];
    *word = (*word & ~((uint64_t)1 << at % 64)) | (uint64_t)set << at % 64;
}

static inline bool starts_free_chunk(uint64_t at) {
    return bit(DELIMITER, at) && !bit(VALUE, at);
}

static inline uint64_t chunk_size(uint64_t chunk) {
    uint64_t word = chunk / 64, later = bitmap[word][DELIMITER] >> chunk % 64 >> 1;
    if (AB_LIKELY(later != 0)) {
        return (uint64_t)__builtin_ctzl(later) + 1;
    }
    for (uint64_t next = word + 1; next <= word + 2; next++) {
        if (bitmap[next][DELIMITER] != 0) {
            return next * 64 + (uint64_t)__builtin_ctzl(bitmap[next][DELIMITER]) - chunk;
        }
    }
    return bitmap[word + 1][VALUE];
}

/* The chunk that ends at `end`, which is not 0. Granule 0 always has a delimiter. */
static inline uint64_t chunk_before(uint64_t end) {
    uint64_t last = end - 1, word = last / 64;
    uint64_t earlier = bitmap[word][DELIMITER] << (63 - last % 64);
    if (earlier != 0) {
        return last - (uint64_t)__builtin_clzl(earlier);
    }
    for (uint64_t back = 1; back <= 2; back++) {
        uint64_t delimiters = bitmap[word - back][DELIMITER];
        if (delimiters != 0) {
            return (word - back) * 64 + 63 - (uint64_t)__builtin_clzl(delimiters);
        }
    }
    return end - bitmap[word - 1][VALUE];
}

/* There must be no delimiter inside the chunk. */
static inline void mark_chunk(uint64_t chunk, uint64_t size, bool allocated) {
    uint64_t last = chunk + size - 1;
    put_bit(DELIMITER, chunk, true);
    put_bit(VALUE, chunk, allocated);
    put_bit(VALUE, last, allocated);
    if (last / 64 - chunk / 64 >= 2) {
        bitmap[chunk / 64 + 1][VALUE] = bitmap[last / 64 - 1][VALUE] = size;
    }
}

#endif
