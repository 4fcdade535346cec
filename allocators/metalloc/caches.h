/* Each thread caches free slots of every class, and uses them without a lock. Another thread
 * empties the caches of one that has gone idle, so every use lies between ab_idle_enter and
 * ab_idle_leave.
 */
#ifndef METALLOC_CACHES_H
#define METALLOC_CACHES_H

#include "threads.h"

#pragma GCC visibility push(hidden)
/* Call this after the locks of the slabs and the spans have been initialised. */
void caches_init(void);
void caches_start(thread_state *thread);
void caches_empty_own(thread_state *thread);
/* Returns how many slots of a class lie in the caches of all threads. */
size_t caches_count(unsigned class);

slot cache_take_slowly(unsigned class);
void cache_give_slowly(unsigned class, slot given);
#pragma GCC visibility pop

/* The slot's block is NULL if there is no memory. */
static inline slot cache_take(unsigned class) {
    thread_state *thread = (thread_state *)ab_current_thread;
    if (AB_LIKELY(thread != NULL)) {
        ab_idle_enter(&thread->activity);
        if (AB_LIKELY(thread->levels[class].count != 0)) {
            slot taken = thread->caches[class][--thread->levels[class].count];
            ab_idle_leave(&thread->activity);
            return taken;
        }
        ab_idle_leave(&thread->activity);
    }
    return cache_take_slowly(class);
}

static inline void cache_give(unsigned class, slot given) {
    thread_state *thread = (thread_state *)ab_current_thread;
    if (AB_LIKELY(thread != NULL)) {
        ab_idle_enter(&thread->activity);
        if (AB_LIKELY(thread->levels[class].count != thread->levels[class].limit)) {
            thread->caches[class][thread->levels[class].count++] = given;
            ab_idle_leave(&thread->activity);
            return;
        }
        ab_idle_leave(&thread->activity);
    }
    cache_give_slowly(class, given);
}

#endif
