/* Gives each block its own pages and guards them on free, which needs the hooks that the small
 * allocators do not: fault classification, exit, fork, sized release and an extra symbol. */
#include "allocbench.h"

AB_COUNTER(thread_starts);
AB_COUNTER(thread_exits);
AB_COUNTER(forks_prepared);
AB_COUNTER(forks_as_parent);
AB_COUNTER(forks_as_child);
AB_COUNTER(sized_bytes);
AB_COUNTER(exits);

static ab_region heap;
static _Atomic size_t used;

AB_EXPORT size_t hooks_bytes_used(void) {
    return used;
}

void ab_plugin_init(void) {
    ab_region_open(&heap, (size_t)1 << 32);
    ab_threads_enable(sizeof(ab_thread));
    ab_catch_faults();
}

/* The page before a block holds its length. */
void *ab_plugin_allocate(size_t size, size_t alignment, __attribute__((unused)) bool zeroed) {
    size_t length = ab_round_up(size + 1, ab_page_size);
    size_t offset = atomic_fetch_add(&used, ab_page_size + length) + ab_page_size;
    if (alignment > ab_page_size || !ab_this_thread() || !ab_region_grow(&heap, offset + length)) {
        return NULL;
    }
    ((size_t *)(heap.base + offset))[-1] = length;
    return heap.base + offset;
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
