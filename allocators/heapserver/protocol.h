/* What client and server say to each other. Places and sizes are in granules from the heap's base.
 *
 * The server's state depends on the sequence of messages alone, never on their timing. That lets a
 * seed repeat a run, and a forked child replay messages to its own server. */
#ifndef HEAPSERVER_PROTOCOL_H
#define HEAPSERVER_PROTOCOL_H

#include "toolkit/classes.h"

#define GRANULE AB_MIN_ALIGNMENT
#define CHUNK_BITS 36 /* the heap holds at most 2^36 granules */
#define MAX_BATCH 512
#define MAX_WORDS 512 /* the most words that may follow a header */

/* Pre-allocation has a class for each size up to 512 bytes, then eight for each doubling to 8 KiB.
 */
#define EXACT_CLASSES 32
#define CLASSES 64

static inline uint64_t class_of(uint64_t size) {
    uint64_t below = size - 1;
    if (AB_LIKELY(below < EXACT_CLASSES)) {
        return below;
    }
    return EXACT_CLASSES + ab_step_of(below, 5, 3);
}

static inline uint64_t class_size(uint64_t list) {
    return list < EXACT_CLASSES ? list + 1 : ab_step_end((unsigned)list - EXACT_CLASSES, 5, 3);
}

/* Huge chunks are aligned so that the client can tell, from a pointer alone, that a free may give
 * memory back and should not wait in a queue. */
#define HUGE_CHUNK (((uint64_t)1 << 20) / GRANULE)
#define HUGE_ALIGNMENT (((uint64_t)1 << 16) / GRANULE)

/* In the order of the option. */
enum { BITMAP, MPROTECT, BLOCKING, NONBLOCKING, BULK, PREALLOC, PROTECTED };

static inline bool has_server(void) {
    return ab_options.mode >= BLOCKING;
}

/* The comment beside each operation lists the words that follow its header. */
typedef enum {
    EVENTS, /* events... */
    RESEED, /* a random word */
    /* The rest are answered. */
    ALLOCATE,    /* size, alignment */
    RESIZE,      /* chunk, size: answers with the same chunk, or with a new one to move to */
    MEASURE,     /* chunk */
    RELEASE,     /* chunk */
    PREALLOCATE, /* class, count */
    GROW,        /* where the client's mapping ends, and where it resumes after a gap or else 0 */
    AUDIT,       /* judges the frees that have been in doubt since before the last audit */
    TRIM,        /* a chunk, 0 at first: answers with idle memory, and the chunk to go on from */
    COUNT,       /* answers with the granules in use as `size`, and the top as `chunk` */
    PING,
    DUPLICATE, /* a socket's name, a token */
} operation;

typedef struct {
    uint16_t operation;
    uint16_t words;
    uint32_t thread;
} header;

static inline bool is_answered(header message) {
    return message.operation >= ALLOCATE;
}

/* A thread's frees and its uses of pre-allocated chunks travel as one stream, in their order. */
typedef enum { FREED, TAKEN, RETURNED } event_kind;

static inline uint64_t event(event_kind kind, uint64_t chunk) {
    return chunk << 2 | kind;
}

/* An offer is one word that holds a pre-allocated chunk and its padded size. */
static inline uint64_t offer(uint64_t chunk, uint64_t size) {
    return chunk << 16 | size;
}

static inline uint64_t offered_chunk(uint64_t word) {
    return word >> 16;
}

static inline uint64_t offered_size(uint64_t word) {
    return word & 0xffff;
}

typedef enum {
    DONE,
    REFUSED,
    NEEDS_ROOM, /* the heap must first grow to `size` */
    NOT_TAKEN,  /* the chunk is pre-allocated, and no thread has yet told of handing it out */
} status;

typedef struct {
    uint64_t start, size;
} span;

typedef struct {
    status status;
    uint32_t offers;
    uint64_t chunk, size;
    uint64_t used_before; /* how much of the chunk, from its start, may not be zero */
    span idle;            /* free memory whose pages the client should give back */
    uint64_t limit;       /* unless this is 0, the client should unmap the heap beyond it */
} reply;

/* A verdict is the first misuse that the server saw, encoded as chunk << 2 | misuse, or else 0. */
typedef enum { DOUBLE_FREE = 1, INVALID_FREE, FORGED_OFFER } misuse;

#endif
