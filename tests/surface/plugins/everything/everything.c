/* Uses every name in version 1 of allocbench.h. Like a plugin that a user wrote for that version,
 * it must keep building and working without being edited. */
#include "allocbench.h"

#include <errno.h>
#include <string.h>

_Static_assert(AB_INTERFACE_VERSION >= 1, "later versions only add to the interface");

AB_COUNTER(resizes);
AB_COUNTER(sized_bytes);
AB_COUNTER(thread_starts);
AB_COUNTER(thread_exits);
AB_COUNTER(forks_prepared);
AB_COUNTER(forks_as_parent);
AB_COUNTER(forks_as_child);
AB_COUNTER(exits);

typedef struct {
    ab_thread core;
    size_t allocations;
} state;

/* The page before a small block starts with this. */
typedef struct {
    size_t size;
    bool freed;
    ab_stack freed_at;
} header;

static ab_region heap;
static ab_lock lock;
static _Atomic size_t used;
static ab_large_placement placement;

AB_EXPORT size_t everything_bytes_used(void) {
    return used;
}

static void expect(bool condition, const char *service) {
    if (AB_UNLIKELY(!condition)) {
        ab_fail(service);
    }
}

static void try_pages(void) {
    char *pages = ab_map(2 * ab_page_size);
    expect(pages != NULL && pages[0] == 0, "ab_map");
    ab_prefault(pages, ab_page_size);
    ab_discard(pages, ab_page_size);
    expect(!ab_mark(pages, ab_page_size) || ab_unmark(pages, ab_page_size), "ab_unmark");
    pages[0] = 1;
    ab_unmap(pages, 2 * ab_page_size);
    const char *record = ab_metadata(64);
    expect(record != NULL && record[63] == 0, "ab_metadata");
}

static void try_randomness(void) {
    uint64_t keys[2];
    ab_secret(keys, sizeof keys);
    expect(keys[0] != keys[1], "ab_secret");
    ab_rng rng;
    ab_rng_seed(&rng);
    ab_rng copy = {.state = rng.state, .increment = rng.increment};
    expect(ab_random(&rng) == ab_random(&copy) && ab_random_below(&rng, 3) < 3, "ab_random");
}

static void try_backing(void) {
    ab_backing backing = ab_backing_open();
    void *blocks[] = {backing.allocate(8), backing.allocate_zeroed(2, 4),
                      backing.allocate_aligned(64, 8)};
    for (size_t i = 0; i < 3; i++) {
        expect(blocks[i] != NULL && backing.usable_size(blocks[i]) >= 8, "ab_backing");
        backing.release(blocks[i]);
    }
}

void ab_plugin_init(void) {
    ab_lock_init(&lock);
    ab_region_open(&heap, (size_t)1 << 30);
    expect((uintptr_t)heap.base % AB_REGION_ALIGNMENT == 0 && heap.mapped <= heap.capacity,
           "ab_region_open");
    ab_threads_enable(sizeof(state));
    ab_catch_faults();
    ab_stacks_enable();
    placement = AB_CHOSEN(placement, "end") ? AB_LARGE_AT_END : AB_LARGE_AT_START;
    if (ab_option_is(&ab_options.placement, "end") && ab_options.placement == 1) {
        ab_note("large blocks lie at the end");
    }
    try_pages();
    try_randomness();
    try_backing();
}

static bool is_small(const void *address) {
    return (uintptr_t)address - (uintptr_t)heap.base < used;
}

static header *header_of(const void *address) {
    return (header *)(((uintptr_t)address & ~(ab_page_size - 1)) - ab_page_size);
}

AB_SLOW static void *allocate_small(size_t size) {
    size_t length = ab_page_size + ab_round_up(size + 1, ab_page_size);
    ab_lock_acquire(&lock);
    char *block = NULL;
    if (ab_region_grow(&heap, used + length)) {
        block = heap.base + used + ab_page_size;
        used += length;
        header_of(block)->size = size;
    }
    ab_lock_release(&lock);
    return block;
}

void *ab_plugin_allocate(size_t size, size_t alignment, __attribute__((unused)) bool zeroed) {
    ab_thread *thread = ab_this_thread();
    expect(thread != NULL && thread == ab_current_thread && thread->id < AB_MAX_THREADS &&
               ab_thread_by_id(thread->id) == thread && ab_random_below(&thread->rng, 1) == 0,
           "ab_this_thread");
    ((state *)thread)->allocations++;
    if (AB_LIKELY(size < ab_options.large_from && alignment == AB_MIN_ALIGNMENT)) {
        return allocate_small(size);
    }
    return ab_large_allocate(size, alignment, placement);
}

size_t ab_plugin_usable_size(const void *block) {
    if (!is_small(block)) {
        return ab_large_usable_size(block);
    }
    return header_of(block)->freed ? AB_NOT_A_BLOCK : header_of(block)->size;
}

void ab_plugin_release(void *block) {
    if (!is_small(block)) {
        ab_large_release(block);
        return;
    }
    header *found = header_of(block);
    if (found->freed) {
        ab_report_bad_free(block, true);
        return;
    }
    if (((char *)block)[found->size] != 0) {
        ab_report(AB_HEAP_OVERFLOW, block);
    }
    int kept = errno;
    found->freed = true;
    ab_stack_capture(&found->freed_at);
    ab_guard(block, ab_round_up(found->size + 1, ab_page_size));
    errno = kept;
}

void *ab_plugin_resize(void *block, size_t size) {
    ab_count(&resizes, 1);
    return is_small(block) ? NULL : ab_large_resize(block, size);
}

void ab_plugin_release_sized(void *block, size_t size, __attribute__((unused)) size_t alignment) {
    ab_count(&sized_bytes, size);
    ab_plugin_release(block);
}

void ab_plugin_thread_start(__attribute__((unused)) ab_thread *thread) {
    ab_count(&thread_starts, 1);
}

void ab_plugin_thread_exit(__attribute__((unused)) ab_thread *thread) {
    ab_count(&thread_exits, 1);
    ab_publish_counters();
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
    expect(strcmp(AB_DOUBLE_FREE "," AB_INVALID_FREE "," AB_WRITE_AFTER_FREE,
                  "double free,invalid free,write after free") == 0,
           "the kinds of misuse");
}

const char *ab_plugin_classify_fault(const void *address) {
    return is_small(address) ? AB_USE_AFTER_FREE : NULL;
}

void ab_plugin_explain(const void *address) {
    if (is_small(address) && header_of(address)->freed_at.depth > 0) {
        ab_stack_print("freed at", &header_of(address)->freed_at);
    }
}
