/* The life of the process: start-up, fork and exit. */
#include "entry.h"

#include <sched.h>
#include <sys/auxv.h>

atomic_bool ab_started;

static void fork_prepare(void) {
    ab_locks_acquire_all();
    ab_random_fork_prepare();
    ab_threads_fork_prepare();
    ab_plugin_fork_prepare();
}

static void fork_parent(void) {
    ab_plugin_fork_parent();
    ab_locks_release_all();
}

static void fork_child(void) {
    ab_counters_fork_child();
    ab_random_fork_child();
    ab_threads_fork_child();
    ab_plugin_fork_child();
    ab_locks_release_all();
}

/* Runs from the first allocation if that comes before the constructor, as it usually does. */
AB_SLOW bool ab_start(void) {
    static atomic_flag claimed = ATOMIC_FLAG_INIT;
    static AB_THREAD_LOCAL volatile bool starting;
    if (starting) {
        return false;
    }
    if (atomic_flag_test_and_set(&claimed)) {
        while (!ab_started) {
            sched_yield();
        }
        return true;
    }
    AB_KEEP_ERRNO;
    starting = true;
    ab_page_size = getauxval(AT_PAGESZ);
    ab_options_init();
    ab_system_init();
    ab_counters_init();
    ab_random_init();
    ab_regions_init();
    ab_large_init();
    ab_plugin_init();
    starting = false;
    ab_started = true;
    /* Registered as early as possible: the first handlers are the last to run before a fork. */
    pthread_atfork(fork_prepare, fork_parent, fork_child);
    return true;
}

AB_SLOW void *ab_out_of_memory(void) {
    errno = ENOMEM;
    return NULL;
}

/* Starting here too refuses a bad option even in a program that never allocates. */
__attribute__((constructor)) static void on_load(void) {
    ab_ready();
    ab_backtrace_init();
}

__attribute__((destructor)) static void on_unload(void) {
    ab_plugin_exit();
    ab_counters_exit();
}
