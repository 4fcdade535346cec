/* fork, and the order of locks around it.
 *
 * The forking thread must hold every allocator lock, so that the child gets a consistent heap.
 * Those locks must be the last that it takes: if it then waits for another lock, whose holder is
 * calling malloc, both wait for ever. glibc takes its own malloc's locks last, but a replacement
 * can act only in a fork handler, and glibc's posix/fork.c goes on to take these after the
 * handlers:
 *
 * - The locks of earlier fork handlers, under which any thread may allocate. The core registers its
 *   own handlers before all others, so that its prepare handler runs last.
 * - The list of streams. fflush(NULL) holds it while it waits for a stream, whose holder may be
 *   allocating in getline. This lock is exported and recursive, so the core takes it first.
 * - The list of popen streams, from glibc 2.41. popen enlarges its spawn actions under it.
 * - The list of fork handlers, which glibc 2.36 and later lock again after each handler.
 *   pthread_atfork enlarges it. The core wraps both functions, and waits for their calls to end.
 * - The NSS configuration, under which nothing allocates.
 *
 * fork resets the loader's locks in the child without taking them, so they cannot take part. */
#include "entry.h"

#include <stdio.h>
#include <string.h>

extern void _IO_list_lock(void) __attribute__((weak));
extern void _IO_list_unlock(void) __attribute__((weak));
extern void _IO_list_resetlock(void) __attribute__((weak));
extern char __libc_single_threaded __attribute__((weak));
extern const char *gnu_get_libc_version(void) __attribute__((weak));

/* Each of these stands for a lock that libc does not export. The wrappers below hold it during the
 * call in which libc takes that lock. */
static pthread_mutex_t in_popen = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t in_atfork = PTHREAD_MUTEX_INITIALIZER;

/* Before 2.36, glibc keeps the list of handlers locked while they run. The stand-ins are then not
 * needed, and waiting for them in a handler could itself deadlock. */
static bool stand_ins_needed(void) {
    return gnu_get_libc_version != NULL && strverscmp(gnu_get_libc_version(), "2.36") >= 0;
}

static AB_THREAD_LOCAL bool holds_libc_locks;

static void enter(pthread_mutex_t *stand_in) {
    if (stand_ins_needed() && !holds_libc_locks) {
        pthread_mutex_lock(stand_in);
    }
}

static void leave(pthread_mutex_t *stand_in) {
    if (stand_ins_needed() && !holds_libc_locks) {
        pthread_mutex_unlock(stand_in);
    }
}

/* Like glibc, this takes nothing in a process with one thread, which may fork in a signal handler
 * that has interrupted stdio. */
static void take_libc_locks(void) {
    if (_IO_list_lock != NULL && (&__libc_single_threaded == NULL || !__libc_single_threaded)) {
        enter(&in_popen);
        _IO_list_lock();
        enter(&in_atfork);
        holds_libc_locks = true;
    }
}

static void release_libc_locks(void (*release_streams)(void)) {
    if (holds_libc_locks) {
        holds_libc_locks = false;
        leave(&in_atfork);
        release_streams();
        leave(&in_popen);
    }
}

static void before_fork(void) {
    take_libc_locks();
    ab_locks_acquire_all();
    ab_random_fork_prepare();
    ab_threads_fork_prepare();
    ab_plugin_fork_prepare();
}

static void in_parent(void) {
    ab_plugin_fork_parent();
    ab_locks_release_all();
    release_libc_locks(_IO_list_unlock);
}

static void in_child(void) {
    ab_counters_fork_child();
    ab_random_fork_child();
    ab_threads_fork_child();
    ab_plugin_fork_child();
    ab_locks_release_all();
    /* glibc has usually reset this lock already, and unlocking it then would corrupt its count. */
    release_libc_locks(_IO_list_resetlock);
}

void ab_fork_init(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

#ifndef AB_PREFIXED
typedef int atfork_function(void (*)(void), void (*)(void), void (*)(void), void *);
typedef FILE *popen_function(const char *, const char *);

/* pthread_atfork is linked statically into each caller, and calls this. */
AB_REPLACEABLE int __register_atfork(void (*prepare)(void), void (*parent)(void),
                                     void (*child)(void), void *library) {
    static atfork_function *_Atomic next;
    ab_ready(); /* registers the core's handlers, if these would have been the first */
    if (next == NULL) {
        next = (atfork_function *)ab_next_symbol("__register_atfork");
    }
    enter(&in_atfork);
    int error = next(prepare, parent, child, library);
    leave(&in_atfork);
    return error;
}

AB_REPLACEABLE FILE *popen(const char *command, const char *mode) {
    static popen_function *_Atomic next;
    ab_ready();
    if (next == NULL) {
        next = (popen_function *)ab_next_symbol("popen");
    }
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    enter(&in_popen);
    FILE *stream = next(command, mode);
    leave(&in_popen);
    pthread_setcancelstate(cancel_state, NULL);
    return stream;
}
#endif
