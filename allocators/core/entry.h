/* The C and C++ entry points reach the plugin through these functions. */
#ifndef AB_ENTRY_H
#define AB_ENTRY_H

#include "core.h"

/* Inlines everything that the function calls, except what is marked AB_SLOW. */
#define AB_HOT __attribute__((flatten))

/* A prefixed build exports ab_malloc and so on, to run beside a sanitizer's own malloc. */
#ifdef AB_PREFIXED
#define PUBLIC(name) ab_##name
#else
#define PUBLIC(name) name
#endif

/* Exports a function that a plugin may replace with a version of its own. */
#define AB_REPLACEABLE AB_EXPORT __attribute__((weak))

#define AB_MAX_ALIGNMENT ((size_t)1 << 62)

#pragma GCC visibility push(hidden)
extern atomic_bool ab_started;
/* Starts the allocator, or waits for the thread that is starting it. Returns false if the calling
 * thread is itself in the middle of starting it. */
bool ab_start(void);
void *ab_out_of_memory(void);
/* These start the allocator first. The entry points reach them by a tail call, so that their fast
 * paths need to save no registers. An alignment of 0 means that no size is given. */
void *ab_start_and_allocate(size_t size, size_t alignment, bool zeroed);
void ab_start_and_release(void *block, size_t size, size_t alignment);
#pragma GCC visibility pop

static inline bool ab_has_started(void) {
    return AB_LIKELY(atomic_load_explicit(&ab_started, memory_order_acquire));
}

static inline bool ab_ready(void) {
    return ab_has_started() || ab_start();
}

static inline size_t ab_effective_alignment(size_t alignment) {
    return alignment < AB_MIN_ALIGNMENT ? AB_MIN_ALIGNMENT : alignment;
}

/* `alignment` is a power of two. Sets errno on failure. */
static inline void *ab_allocate(size_t size, size_t alignment, bool zeroed) {
    if (AB_UNLIKELY(size > PTRDIFF_MAX || alignment > AB_MAX_ALIGNMENT)) {
        return ab_out_of_memory();
    }
    if (!ab_has_started()) {
        return ab_start_and_allocate(size, ab_effective_alignment(alignment), zeroed);
    }
    void *block = ab_plugin_allocate(size, ab_effective_alignment(alignment), zeroed);
    return AB_LIKELY(block != NULL) ? block : ab_out_of_memory();
}

static inline void ab_release(void *block) {
    if (AB_LIKELY(block != NULL) && ab_has_started()) {
        ab_plugin_release(block);
    } else if (block != NULL) {
        ab_start_and_release(block, 0, 0);
    }
}

static inline void ab_release_sized(void *block, size_t size, size_t alignment) {
    if (AB_LIKELY(block != NULL) && ab_has_started()) {
        ab_plugin_release_sized(block, size, ab_effective_alignment(alignment));
    } else if (block != NULL) {
        ab_start_and_release(block, size, ab_effective_alignment(alignment));
    }
}

#endif
