/* Keeps the journal for a program that knows nothing of it. Preloaded ahead of the allocator, it
 * passes each call on and counts the calls under way, which tells a stop by the allocator from a
 * fault in the program, and both from a crash inside the allocator. */
#include "journal.h"

#include <dlfcn.h>

static Journal *journal;

/* Loading is all that can be known of such a program's progress. */
__attribute__((constructor)) static void start(void) {
    journal = open_journal();
    journal->reached = 1;
}

static void count_call(int change) {
    if (journal)
        __atomic_fetch_add(&journal->calls, change, __ATOMIC_RELAXED);
}

static void call_ended(__attribute__((unused)) const int *scope) {
    count_call(-1);
}

/* Built with -fexceptions, so the count also drops when operator new throws. */
#define FORWARD(type, name, parameters, arguments)                                                 \
    type name parameters {                                                                         \
        static __typeof__(name) *next;                                                             \
        if (!next)                                                                                 \
            next = (__typeof__(name) *)dlsym(RTLD_NEXT, #name);                                    \
        count_call(1);                                                                             \
        __attribute__((cleanup(call_ended), unused)) int scope = 0;                                \
        return next arguments;                                                                     \
    }

FORWARD(void *, malloc, (size_t size), (size))
FORWARD(void *, calloc, (size_t count, size_t size), (count, size))
FORWARD(void *, realloc, (void *block, size_t size), (block, size))
FORWARD(void, free, (void *block), (block))
FORWARD(void *, _Znwm, (size_t size), (size))
FORWARD(void *, _Znam, (size_t size), (size))
FORWARD(void, _ZdlPv, (void *block), (block))
FORWARD(void, _ZdaPv, (void *block), (block))
FORWARD(void, _ZdlPvm, (void *block, size_t size), (block, size))
FORWARD(void, _ZdaPvm, (void *block, size_t size), (block, size))
