/* Mutexes that the core can all take before a fork. */
#include "core.h"

static ab_lock *latest;

/* Set while this thread holds every lock. Other libraries' fork handlers run in that time and may
 * allocate, so for this thread locking has nothing left to do. */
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
