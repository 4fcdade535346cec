/* The life of the process: start-up and exit. */
#include "entry.h"

#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>

atomic_bool ab_started;
bool ab_operators_are_watched;

void ab_watch_operators(void) {
    ab_operators_are_watched = true;
}

void ab_make_read_only(__attribute__((unused)) void *variable,
                       __attribute__((unused)) size_t size) {
#ifdef AB_HARDENED
    if (mprotect(variable, size, PROT_READ) != 0) {
        AB_NOTE_ONCE("the kernel refused mprotect, so the options and keys stay writable");
    }
#endif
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
    ab_guards_init();
    ab_regions_init();
    ab_large_init();
    ab_plugin_init();
    ab_stacks_init();
    ab_make_read_only(&ab_options, sizeof ab_options);
    starting = false;
    ab_started = true;
    ab_fork_init(); /* last, because it may allocate */
    return true;
}

bool ab_ensure_started(void) {
    return ab_ready();
}

AB_SLOW void *ab_out_of_memory(void) {
    errno = ENOMEM;
    return NULL;
}

AB_SLOW void *ab_start_and_allocate(size_t size, size_t alignment, bool zeroed) {
    void *block = ab_start() ? ab_plugin_allocate(size, alignment, zeroed) : NULL;
    return block != NULL ? block : ab_out_of_memory();
}

AB_SLOW void ab_start_and_release(void *block, size_t size, size_t alignment) {
    if (!ab_start()) {
        return;
    }
    if (alignment != 0) {
        ab_plugin_release_sized(block, size, alignment);
    } else {
        ab_plugin_release(block);
    }
}

/* Starting here too refuses a bad option even in a program that never allocates. */
__attribute__((constructor)) static void on_load(void) {
    ab_ready();
}

__attribute__((destructor)) static void on_unload(void) {
    ab_plugin_exit();
    ab_counters_exit();
}
