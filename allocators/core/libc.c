/* The malloc family, with glibc's behaviour where the standards leave a choice. */
#include "entry.h"

#include <string.h>

AB_EXPORT AB_HOT void *PUBLIC(malloc)(size_t size) {
    return ab_allocate(size, AB_MIN_ALIGNMENT, false);
}

AB_EXPORT AB_HOT void PUBLIC(free)(void *block) {
    ab_release(block);
}

AB_EXPORT void PUBLIC(free_sized)(void *block, size_t size) {
    ab_release_sized(block, size, AB_MIN_ALIGNMENT);
}

AB_EXPORT void PUBLIC(free_aligned_sized)(void *block, size_t alignment, size_t size) {
    ab_release_sized(block, size, alignment);
}

/* An overflowing product becomes a size that is sure to be refused. */
static size_t product(size_t count, size_t size) {
    size_t total;
    return __builtin_mul_overflow(count, size, &total) ? SIZE_MAX : total;
}

AB_EXPORT AB_HOT void *PUBLIC(calloc)(size_t count, size_t size) {
    return ab_allocate(product(count, size), AB_MIN_ALIGNMENT, true);
}

static size_t live_size(const void *block, const char *misuse) {
    size_t size = ab_ready() ? ab_plugin_usable_size(block) : AB_NOT_A_BLOCK;
    if (AB_UNLIKELY(size == AB_NOT_A_BLOCK) && ab_options.free_checks) {
        ab_report_call(misuse, block);
    }
    return size;
}

AB_EXPORT size_t PUBLIC(malloc_usable_size)(void *block) {
    size_t size = block != NULL ? live_size(block, "invalid size query") : 0;
    return size != AB_NOT_A_BLOCK ? size : 0;
}

AB_SLOW AB_HOT static void *reallocate(void *block, size_t size) {
    if (block == NULL) {
        return ab_allocate(size, AB_MIN_ALIGNMENT, false);
    }
    size_t old_size = live_size(block, "invalid realloc");
    if (old_size == AB_NOT_A_BLOCK || size > PTRDIFF_MAX) {
        return ab_out_of_memory();
    }
    void *moved = NULL;
    if (size != 0) {
        void *resized = ab_plugin_resize(block, size);
        if (resized != NULL) {
            return resized;
        }
        /* A program that takes larger steps than this already amortises its own copying. */
        if (size > old_size && size < ab_growth_room(old_size)) {
            moved = ab_plugin_allocate_growing(size, ab_growth_room(size));
        }
        if (moved == NULL) {
            moved = ab_allocate(size, AB_MIN_ALIGNMENT, false);
        }
        if (moved == NULL) {
            return NULL;
        }
        memcpy(moved, block, size < old_size ? size : old_size);
    }
    ab_plugin_release(block);
    return moved;
}

AB_EXPORT void *PUBLIC(realloc)(void *block, size_t size) {
    return reallocate(block, size);
}

AB_EXPORT void *PUBLIC(reallocarray)(void *block, size_t count, size_t size) {
    return reallocate(block, product(count, size));
}

/* Like glibc, rounds an alignment that is not a power of two up to the next one. */
AB_SLOW AB_HOT static void *allocate_aligned(size_t alignment, size_t size) {
    if (alignment > SIZE_MAX / 2 + 1) {
        errno = EINVAL;
        return NULL;
    }
    alignment = ab_effective_alignment(alignment);
    return ab_allocate(size, (size_t)2 << (63 - __builtin_clzl(alignment - 1)), false);
}

AB_EXPORT void *PUBLIC(memalign)(size_t alignment, size_t size) {
    return allocate_aligned(alignment, size);
}

AB_EXPORT void *PUBLIC(aligned_alloc)(size_t alignment, size_t size) {
    return allocate_aligned(alignment, size);
}

AB_EXPORT int PUBLIC(posix_memalign)(void **result, size_t alignment, size_t size) {
    if (alignment < sizeof(void *) || (alignment & (alignment - 1)) != 0) {
        return EINVAL;
    }
    void *block = allocate_aligned(alignment, size);
    if (block == NULL) {
        return ENOMEM;
    }
    *result = block;
    return 0;
}

AB_EXPORT void *PUBLIC(valloc)(size_t size) {
    return ab_ready() ? allocate_aligned(ab_page_size, size) : ab_out_of_memory();
}

AB_EXPORT void *PUBLIC(pvalloc)(size_t size) {
    if (size > PTRDIFF_MAX || !ab_ready()) {
        return ab_out_of_memory();
    }
    return allocate_aligned(ab_page_size, ab_round_up(size, ab_page_size));
}

#ifndef AB_PREFIXED
/* Some programs and libraries call glibc's allocator by these names. */
#define ALSO_NAMED(name, other)                                                                    \
    AB_EXPORT extern __typeof__(name)(other) __attribute__((alias(#name)))
ALSO_NAMED(malloc, __libc_malloc);
ALSO_NAMED(free, __libc_free);
ALSO_NAMED(free, cfree);
ALSO_NAMED(calloc, __libc_calloc);
ALSO_NAMED(realloc, __libc_realloc);
ALSO_NAMED(memalign, __libc_memalign);
ALSO_NAMED(valloc, __libc_valloc);
ALSO_NAMED(pvalloc, __libc_pvalloc);
#endif
