/* Releases the memory that idle threads hold.
 *
 * A thread uses its own heap without a lock, so another thread may touch that heap only while the
 * owner is known to be outside it. The owner brackets each use with ab_idle_enter and
 * ab_idle_leave, which cost two plain stores. A sweep pauses every thread at its next entry, waits
 * for those that are inside, and then calls the plugin for each thread that has been idle.
 *
 * A thread is idle if it has not entered since the previous sweep. There is no background thread:
 * the threads that still allocate run a sweep after the heap has grown, and about once a second. */
#ifndef AB_TOOLKIT_IDLE_H
#define AB_TOOLKIT_IDLE_H

#include "atomics.h"

/* Part of a plugin's per-thread state. It starts as zeros. */
typedef struct {
    _Atomic uint64_t steps;      /* entries plus exits, so it is odd while the thread is inside */
    _Atomic uint64_t checkpoint; /* the step at which the thread next takes the slow path */
    uint64_t steps_at_sweep, steps_at_release;
    bool lost; /* the thread vanished in a fork, and its heap may be half updated */
} ab_activity;

/* The bytes that a sweep has given back, and those that it had to walk past because they are in
 * use. Sweeps become rarer as the second figure grows, which bounds their share of the time. */
typedef struct {
    size_t released, kept;
} ab_sweep;

typedef struct {
    size_t activity_offset; /* of the ab_activity within the per-thread state */
    void (*release)(ab_thread *thread, ab_sweep *sweep);
    bool automatic; /* if false, only ab_idle_trim sweeps */
    /* How often a thread looks at the clock, for a plugin that enters rarely. 0 is the default. */
    uint64_t steps_per_checkpoint;
} ab_idle_settings;

#pragma GCC visibility push(hidden)

/* Call from ab_plugin_init, after initialising every lock that is taken by `release` or between
 * ab_idle_enter and ab_idle_leave. Call the second function from ab_plugin_fork_child. */
void ab_idle_init(ab_idle_settings settings);
void ab_idle_fork_child(void);

/* Counts memory that the calling thread has added to the heap. */
void ab_idle_count_growth(ab_thread *self, size_t bytes);

/* Releases for every thread, idle or not, and returns whether any memory went back. */
bool ab_idle_trim(void);

/* Acts as a full memory barrier in every thread. Returns false where the kernel refuses that. */
bool ab_idle_barrier(void);

/* No sweep runs between these two calls. */
void ab_idle_hold_sweeps(void);
void ab_idle_allow_sweeps(void);

void ab_idle_pass_checkpoint(ab_activity *self);

#pragma GCC visibility pop

static inline void ab_idle_enter(ab_activity *self) {
    uint64_t steps = AB_LOAD(&self->steps) + 1;
    AB_STORE(&self->steps, steps);
    /* A sweep supplies the processor's half of this fence, with membarrier. */
    atomic_signal_fence(memory_order_seq_cst);
    if (AB_UNLIKELY(steps >= AB_LOAD(&self->checkpoint))) {
        ab_idle_pass_checkpoint(self);
    }
}

static inline void ab_idle_leave(ab_activity *self) {
    atomic_store_explicit(&self->steps, AB_LOAD(&self->steps) + 1, memory_order_release);
}

#endif
