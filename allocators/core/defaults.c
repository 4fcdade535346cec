/* The optional hooks, for a plugin that does not define them. */
#include "allocbench.h"

#include <string.h>

#define DEFAULT __attribute__((weak))
#define UNUSED __attribute__((unused))

/* Below this size a block keeps the exact length that was asked for, and so always moves. */
#define ROOMY_FROM ((size_t)16 << 10)

static void release_unsized(void *block, UNUSED size_t size, UNUSED size_t alignment) {
    ab_plugin_release(block);
}

DEFAULT void ab_plugin_release_sized(void *block, size_t size, size_t alignment)
    __attribute__((alias("release_unsized")));

/* Keeps the growth of a long block linear, by asking the plugin for more than the program did. A
 * plugin that is told sizes on release would see a mismatch, so its blocks are left alone. */
DEFAULT void *ab_plugin_resize(void *block, size_t size) {
    if (size < ROOMY_FROM || ab_plugin_release_sized != release_unsized) {
        return NULL;
    }
    size_t usable = ab_plugin_usable_size(block);
    if (size <= usable) {
        return usable <= ab_growth_room(size) + ab_page_size ? block : NULL;
    }
    void *moved = size < ab_growth_room(usable)
                      ? ab_plugin_allocate(ab_growth_room(size), AB_MIN_ALIGNMENT, false)
                      : NULL;
    if (moved != NULL) {
        memcpy(moved, block, usable);
        ab_plugin_release(block);
    }
    return moved;
}

DEFAULT void *ab_plugin_allocate_growing(UNUSED size_t size, UNUSED size_t room) {
    return NULL;
}

DEFAULT bool ab_plugin_trim(void) {
    return false;
}

DEFAULT const char *ab_plugin_classify_fault(UNUSED const void *address) {
    return NULL;
}

DEFAULT void ab_plugin_usage(UNUSED ab_usage *usage) {}
DEFAULT void ab_plugin_describe(UNUSED ab_misuse *misuse) {}
DEFAULT void ab_plugin_explain(UNUSED const void *address) {}
DEFAULT void ab_plugin_after_new(UNUSED void *block, UNUSED bool is_array) {}
DEFAULT void ab_plugin_before_delete(UNUSED void *block, UNUSED bool is_array) {}
DEFAULT void ab_plugin_thread_start(UNUSED ab_thread *thread) {}
DEFAULT void ab_plugin_thread_exit(UNUSED ab_thread *thread) {}
DEFAULT void ab_plugin_fork_prepare(void) {}
DEFAULT void ab_plugin_fork_parent(void) {}
DEFAULT void ab_plugin_fork_child(void) {}
DEFAULT void ab_plugin_exit(void) {}
