/* Link this file into a program that is built with the pass, in place of the library. The program
 * then runs under any allocator, and uses metalloc's tracking only when metalloc is preloaded.
 *
 * Each function below is one jump through a pointer, which costs what a call into a shared library
 * does. Without metalloc, the objects that the pass has moved go on one plain secondary stack. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define HIDDEN __attribute__((visibility("hidden")))

enum { STACK_BYTES = 64 << 20 }; /* as much as metalloc's two stacks hold by default */

static _Thread_local char *base;
static _Thread_local uint64_t height;
static pthread_key_t stack_key;

static _Noreturn void stop(const char *why) {
    fprintf(stderr, "metalloc's pass: %s\n", why);
    abort();
}

static void close_stack(void *stack) {
    munmap(stack, STACK_BYTES);
    base = NULL;
    height = 0;
}

static void open_stack(void) {
    base = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (base == MAP_FAILED) {
        stop("cannot map a secondary stack");
    }
    pthread_setspecific(stack_key, base);
}

static void *plain_push(size_t size, size_t alignment) {
    if (base == NULL) {
        open_stack();
    }
    size_t offset = height + (-((uintptr_t)base + height) & (alignment - 1));
    if (size > STACK_BYTES || offset + size >= STACK_BYTES) {
        stop("the secondary stack is full");
    }
    height = offset + size + (size == 0);
    atomic_signal_fence(memory_order_seq_cst); /* A handler's objects go above this one. */
    return base + offset;
}

static uint64_t plain_save(void) {
    return height;
}

static void plain_restore(uint64_t saved) {
    height = saved;
}

static void ignore_globals(const void *first, const void *end) {
    (void)first;
    (void)end;
}

static void *(*push)(size_t, size_t) = plain_push;
static uint64_t (*save)(void) = plain_save;
static void (*restore)(uint64_t) = plain_restore;
static void (*track_globals)(const void *, const void *) = ignore_globals;

static void find_metalloc(void) {
    void *found = dlsym(RTLD_NEXT, "__metalloc_stack_push");
    if (found == NULL) {
        dlerror(); /* NOLINT(concurrency-mt-unsafe): there is one thread so far */
        if (pthread_key_create(&stack_key, close_stack) != 0) {
            stop("cannot make a thread-specific key");
        }
        return;
    }
    push = (void *(*)(size_t, size_t))found;
    save = (uint64_t (*)(void))dlsym(RTLD_NEXT, "__metalloc_stack_save");
    restore = (void (*)(uint64_t))dlsym(RTLD_NEXT, "__metalloc_stack_restore");
    track_globals =
        (void (*)(const void *, const void *))dlsym(RTLD_NEXT, "__metalloc_track_globals");
}

/* This array runs before every constructor, even the one with which the pass lists the globals. */
__attribute__((used, section(".preinit_array"))) static void (*const early)(void) = find_metalloc;

HIDDEN void *__metalloc_stack_push(size_t size, size_t alignment) {
    return push(size, alignment);
}

HIDDEN uint64_t __metalloc_stack_save(void) {
    return save();
}

HIDDEN void __metalloc_stack_restore(uint64_t saved) {
    restore(saved);
}

HIDDEN void __metalloc_track_globals(const void *first, const void *end) {
    track_globals(first, end);
}
