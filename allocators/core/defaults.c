/* The optional hooks, for a plugin that does not define them. */
#include "allocbench.h"

#define DEFAULT __attribute__((weak))
#define UNUSED __attribute__((unused))

DEFAULT void *ab_plugin_resize(UNUSED void *block, UNUSED size_t size) {
    return NULL;
}

DEFAULT void *ab_plugin_allocate_growing(UNUSED size_t size, UNUSED size_t room) {
    return NULL;
}

DEFAULT bool ab_plugin_trim(void) {
    return false;
}

DEFAULT void ab_plugin_release_sized(void *block, UNUSED size_t size, UNUSED size_t alignment) {
    ab_plugin_release(block);
}

DEFAULT const char *ab_plugin_classify_fault(UNUSED const void *address) {
    return NULL;
}

DEFAULT void ab_plugin_usage(UNUSED ab_usage *usage) {}
DEFAULT void ab_plugin_explain(UNUSED const void *address) {}
DEFAULT void ab_plugin_thread_start(UNUSED ab_thread *thread) {}
DEFAULT void ab_plugin_thread_exit(UNUSED ab_thread *thread) {}
DEFAULT void ab_plugin_fork_prepare(void) {}
DEFAULT void ab_plugin_fork_parent(void) {}
DEFAULT void ab_plugin_fork_child(void) {}
DEFAULT void ab_plugin_exit(void) {}
