/* The allocator that a plugin has displaced. */
#include "core.h"

#include <dlfcn.h>

static void *next_symbol(const char *name) {
    void *symbol = dlsym(RTLD_NEXT, name);
    if (symbol == NULL) {
        ab_fail("there is no malloc beneath this library");
    }
    return symbol;
}

ab_backing ab_backing_open(void) {
    return (ab_backing){
        .allocate = (void *(*)(size_t))next_symbol("malloc"),
        .allocate_zeroed = (void *(*)(size_t, size_t))next_symbol("calloc"),
        .allocate_aligned = (void *(*)(size_t, size_t))next_symbol("memalign"),
        .release = (void (*)(void *))next_symbol("free"),
        .usable_size = (size_t (*)(void *))next_symbol("malloc_usable_size"),
    };
}
