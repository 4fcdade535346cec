/* Mutexes that the core can all take before a fork. */
#include "core.h"

static ab_lock *latest;

/* This is set while the thread holds every lock for a fork. The plugin's fork hooks, and any fork
 * handler that was registered before ours, may then allocate without waiting for themselves. */
static AB_THREAD_LOCAL bool holds_all;

void ab_lock_init(ab_lock *lock) {
    *lock = (ab_lock){PTHREAD_MUTEX_INITIALIZER, latest};
    latest = lock;
}

void ab_lock_acquire(ab_lock *lock) {
    if (!holds_all) {
        pthread_mutex_lock(&lock->mutex);
    }
}

void ab_lock_release(ab_lock *lock) {
    if (!holds_all) {
        pthread_mutex_unlock(&lock->mutex);
    }
}

void ab_locks_acquire_all(void) {
    for (ab_lock *lock = latest; lock != NULL; lock = lock->earlier) {
        ab_lock_acquire(lock);
    }
    holds_all = true;
}

void ab_locks_release_all(void) {
    holds_all = false;
    for (ab_lock *lock = latest; lock != NULL; lock = lock->earlier) {
        ab_lock_release(lock);
    }
}
