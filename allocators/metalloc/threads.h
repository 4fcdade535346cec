/* What each thread owns: its object caches and its secondary stacks. */
#ifndef METALLOC_THREADS_H
#define METALLOC_THREADS_H

#include "slabs.h"
#include "toolkit/idle.h"

#define CACHE_SLOTS 64

typedef struct {
    uint32_t count, limit;
} cache_level;

typedef struct {
    char *base;
    unsigned char *entries;
    char *nodes;
    size_t usable; /* This many of its bytes are writable and known to the table. */
} secondary_stack;

typedef struct {
    ab_thread core;
    ab_activity activity;
    cache_level levels[CLASS_COUNT];
    secondary_stack stacks[2];
    slot caches[CLASS_COUNT][CACHE_SLOTS];
} thread_state;

static inline thread_state *this_thread(void) {
    return (thread_state *)ab_this_thread();
}

#endif
