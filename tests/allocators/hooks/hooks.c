/* Gives each block its own pages and guards them on free, which needs the hooks that the small
 * allocators do not: fault classification, exit, fork, sized release and extra symbols. */
#ifndef AB_OPTIONS_FILE /* the linter compiles this file without CMake */
#define AB_OPTIONS_FILE "../../tests/allocators/hooks/options.def"
#endif
#include "allocbench.h"

#include <unistd.h>

#define REGION_BYTES_USED ((size_t)8 << 20)

AB_COUNTER(thread_starts);
AB_COUNTER(thread_exits);
AB_COUNTER(forks_prepared);
AB_COUNTER(forks_as_parent);
AB_COUNTER(forks_as_child);
AB_COUNTER(sized_bytes);
AB_COUNTER(exits);
AB_COUNTER(room_asked_for);

static ab_lock lock;
static ab_region heap;
static _Atomic size_t used;

AB_EXPORT size_t hooks_bytes_used(void) {
    return used;
}

AB_EXPORT size_t hooks_settings(void) {
    return 10 * ab_options.fork_pause_ms + ab_options.colour;
}

void ab_plugin_init(void) {
    ab_lock_init(&lock);
    for (uint64_t i = 0; i < ab_options.regions; i++) {
        ab_region extra = {0};
        ab_region_open(&extra, (size_t)1 << 40);
        if (!ab_region_grow(&extra, REGION_BYTES_USED)) {
            ab_fail("a region is too small");
        }
    }
    ab_region_open(&heap, (size_t)1 << 32);
    ab_threads_enable(sizeof(ab_thread));
    ab_catch_faults();
}

/* The page before a block holds its length. */
void *ab_plugin_allocate(size_t size, size_t alignment, __attribute__((unused)) bool zeroed) {
    size_t length = ab_round_up(size + 1, ab_page_size);
    ab_lock_acquire(&lock);
    size_t offset = used + ab_page_size;
    used = offset + length;
    ab_lock_release(&lock);
    if (alignment > ab_page_size || !ab_this_thread() || !ab_region_grow(&heap, offset + length)) {
        return NULL;
    }
    ((size_t *)(heap.base + offset))[-1] = length;
    return heap.base + offset;
}

void *ab_plugin_allocate_growing(__attribute__((unused)) size_t size, size_t room) {
    ab_count(&room_asked_for, room);
    return NULL;
}

/* Only the first call finds anything to give back. */
bool ab_plugin_trim(void) {
    static atomic_flag trimmed = ATOMIC_FLAG_INIT;
    return !atomic_flag_test_and_set(&trimmed);
}

void ab_plugin_usage(ab_usage *usage) {
    *usage = (ab_usage){1000, 200, (size_t)1 << 32, 3};
}

size_t ab_plugin_usable_size(const void *block) {
    return ((const size_t *)block)[-1];
}

void ab_plugin_release(void *block) {
    ab_guard(block, ab_plugin_usable_size(block));
    ab_publish_counters();
}

void ab_plugin_release_sized(void *block, size_t size, __attribute__((unused)) size_t alignment) {
    ab_count(&sized_bytes, size);
    ab_plugin_release(block);
}

const char *ab_plugin_classify_fault(const void *address) {
    return (uintptr_t)address - (uintptr_t)heap.base < used ? "use after free" : NULL;
}

void ab_plugin_thread_start(__attribute__((unused)) ab_thread *thread) {
    ab_count(&thread_starts, 1);
}

void ab_plugin_thread_exit(__attribute__((unused)) ab_thread *thread) {
    ab_count(&thread_exits, 1);
}

void ab_plugin_fork_prepare(void) {
    ab_count(&forks_prepared, 1);
    usleep(1000 * ab_options.fork_pause_ms);
}

void ab_plugin_fork_parent(void) {
    ab_count(&forks_as_parent, 1);
}

void ab_plugin_fork_child(void) {
    ab_count(&forks_as_child, 1);
}

void ab_plugin_exit(void) {
    ab_count(&exits, 1);
}
