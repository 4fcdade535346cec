/* Per-thread state that passes from ended threads to new ones.
 *
 * A thread cannot hand its state back, because it may allocate and free after its last destructor.
 * The destructor only marks the state as retired, and a new thread takes it once the kernel says
 * that the owner is gone. A thread whose first call comes after its destructors never retires, so
 * new threads also look in turn at the other states. */
#include "core.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NO_OWNER 0
/* This owner marks a state that a fork may have caught half-updated. It is never used again. */
#define ABANDONED (-1)
#define PROBES_PER_ATTACH 2

AB_COUNTER(thread_states);

AB_THREAD_LOCAL ab_thread *ab_current_thread;

static ab_lock lock;
static size_t state_size;
static pthread_key_t exit_key;
static pid_t process;
static ab_thread **states;
static _Atomic uint32_t state_count;
static uint32_t next_probe;
static ab_thread *retired; /* the newest comes first, as its memory may still be cached */

static int32_t own_id(void) {
    /* After vfork or a raw clone the fork handlers have not run, and thread ids mean nothing. */
    return getpid() == process ? (int32_t)syscall(SYS_gettid) : ABANDONED;
}

static bool owner_has_ended(ab_thread *state) {
    if (state->private_owner > 0 && syscall(SYS_tgkill, process, state->private_owner, 0) != 0 &&
        errno == ESRCH) {
        state->private_owner = NO_OWNER;
    }
    return state->private_owner == NO_OWNER;
}

static ab_thread *adopt(void) {
    for (ab_thread **link = &retired; *link != NULL; link = &(*link)->private_next) {
        ab_thread *state = *link;
        if (owner_has_ended(state)) {
            *link = state->private_next;
            state->private_retired = false;
            return state;
        }
    }
    for (uint32_t i = 0; i < PROBES_PER_ATTACH && i < state_count; i++) {
        ab_thread *state = states[next_probe++ % state_count];
        if (!state->private_retired && owner_has_ended(state)) {
            return state;
        }
    }
    return NULL;
}

static ab_thread *create(void) {
    ab_thread *state = state_count < AB_MAX_THREADS ? ab_metadata(state_size) : NULL;
    if (state != NULL) {
        state->id = state_count;
        states[state->id] = state;
        state_count++; /* after the entry, since readers take no lock */
        ab_count(&thread_states, 1);
    }
    return state;
}

AB_SLOW ab_thread *ab_thread_attach(void) {
    AB_KEEP_ERRNO;
    int32_t owner = own_id();
    ab_lock_acquire(&lock);
    ab_thread *state = owner != ABANDONED ? adopt() : NULL;
    if (state == NULL && owner != ABANDONED && retired != NULL) {
        /* pthread_join returns a moment before the kernel forgets the thread. Letting it finish
         * is much cheaper than building up another heap. */
        ab_lock_release(&lock);
        sched_yield();
        ab_lock_acquire(&lock);
        state = adopt();
    }
    if (state == NULL) {
        state = create();
    }
    if (state != NULL) {
        state->private_owner = owner;
    }
    ab_lock_release(&lock);
    if (state != NULL) {
        ab_rng_seed(&state->rng);
        ab_current_thread = state;
        ab_plugin_thread_start(state);
        pthread_setspecific(exit_key, state); /* last, because it may call calloc */
    }
    return state;
}

static void retire(void *value) {
    ab_thread *state = value;
    ab_plugin_thread_exit(state);
    ab_lock_acquire(&lock);
    state->private_retired = true;
    state->private_next = retired;
    retired = state;
    ab_lock_release(&lock);
}

void ab_threads_enable(size_t size) {
    ab_lock_init(&lock);
    state_size = size;
    process = getpid();
    states = (ab_thread **)ab_metadata(AB_MAX_THREADS * sizeof(ab_thread *));
    if (states == NULL || pthread_key_create(&exit_key, retire) != 0) {
        ab_fail("no memory for per-thread state; raise the limit on virtual memory (ulimit -v)");
    }
}

ab_thread *ab_thread_by_id(uint32_t id) {
    return states[id];
}

uint32_t ab_thread_count(void) {
    return state_count;
}

/* Finds the states that are at rest, which the child can safely use. */
void ab_threads_fork_prepare(void) {
    AB_KEEP_ERRNO;
    if (getpid() == process) {
        for (ab_thread *state = retired; state != NULL; state = state->private_next) {
            owner_has_ended(state);
        }
    }
}

void ab_threads_fork_child(void) {
    process = getpid();
    for (uint32_t id = 0; id < state_count; id++) {
        if (states[id]->private_owner != NO_OWNER) {
            states[id]->private_owner = ABANDONED;
        }
    }
    if (ab_current_thread != NULL) {
        ab_current_thread->private_owner = own_id();
        ab_rng_seed(&ab_current_thread->rng);
    }
}
