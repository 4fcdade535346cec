/* This library keeps the journal for a program that does not keep it itself. It is preloaded ahead
 * of the allocator, passes each call on, and counts the calls under way. From that count the
 * harness can tell whether the allocator stopped the program, the program faulted by itself, or
 * the allocator crashed. */
#include "journal.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static Journal *journal;
static struct sigaction previous_segv, previous_bus;

/* Records the instruction that faulted or, if the fault was inside libc, the program's call to
 * libc. This goes in the journal because the program may have closed its output streams by now. */
__attribute__((noinline)) static void name_the_instruction(void) {
    enum { FAULTING_FRAME = 3, MOST_FRAMES = 12 }; /* after ours and the kernel's stub */
    void *frames[MOST_FRAMES];
    int count = backtrace(frames, MOST_FRAMES);
    for (int i = FAULTING_FRAME; i < count; i++) {
        /* A return address is just past its call. */
        char *address = (char *)frames[i] - (i > FAULTING_FRAME);
        Dl_info info;
        struct link_map *object;
        if (!dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP))
            break;
        if (strstr(object->l_name, "/libc.so"))
            continue;
        char path[PATH_MAX];
        const char *name = realpath(object->l_name[0] ? object->l_name : "/proc/self/exe", path);
        snprintf((char *)journal->fault, sizeof journal->fault, "%s+0x%lx",
                 name ? basename(name) : "", (uintptr_t)address - object->l_addr);
        break;
    }
}

/* Restores the previous handler, which gets the signal when the instruction faults again. */
static void on_fault(int number, siginfo_t *info, __attribute__((unused)) void *context) {
    /* A fault near address zero is not the bad heap access. It comes from following a pointer
     * that was read from the heap. The kernel also reports zero for a non-canonical address. */
    if ((uintptr_t)info->si_addr >= 65536)
        name_the_instruction();
    sigaction(number, number == SIGSEGV ? &previous_segv : &previous_bus, NULL);
}

__attribute__((constructor)) static void start(void) {
    journal = open_journal();
    if (getenv("OBSERVER_LOCATES_FAULTS")) {
        void *frame;
        backtrace(&frame, 1); /* loads the unwinder now, while the heap is sound */
        struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
        sigaction(SIGSEGV, &action, &previous_segv);
        sigaction(SIGBUS, &action, &previous_bus);
    }
    /* A program may count on errno being zero at its start, as bzip2recover does. The calls above
     * can change it, and so can an allocator that they are the first to use. */
    errno = 0;
}

static void count_call(int change) {
    if (journal)
        __atomic_fetch_add(&journal->calls, change, __ATOMIC_RELAXED);
}

static void call_ended(__attribute__((unused)) const int *scope) {
    count_call(-1);
}

/* dlsym may itself call free to drop an earlier error, so free is always looked up first. */
static void *find_next(const char *name) {
    static void *next_free;
    if (!next_free)
        next_free = dlsym(RTLD_NEXT, "free");
    return strcmp(name, "free") == 0 ? next_free : dlsym(RTLD_NEXT, name);
}

/* Tells our allocators that the operators below replace nothing (allocators/core/cxx.c). */
bool allocbench_passes_on(const void *function) {
    Dl_info theirs, ours;
    return dladdr(function, &theirs) && dladdr((void *)&journal, &ours) &&
           theirs.dli_fbase == ours.dli_fbase;
}

/* Built with -fexceptions, so the count also drops when operator new throws. */
#define FORWARD(type, name, parameters, arguments)                                                 \
    type name parameters {                                                                         \
        static __typeof__(name) *next;                                                             \
        if (!next)                                                                                 \
            next = (__typeof__(name) *)find_next(#name);                                           \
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
