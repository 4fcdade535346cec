/* The allocator that a plugin has displaced. */
#include "core.h"

#include <dlfcn.h>

static bool opened;

static void *next_symbol(const char *name) {
    void *symbol = dlsym(RTLD_NEXT, name);
    if (symbol == NULL) {
        ab_fail("there is no malloc beneath this library");
    }
    return symbol;
}

void *ab_backing_symbol(const char *name) {
    return opened ? dlsym(RTLD_NEXT, name) : NULL;
}

ab_backing ab_backing_open(void) {
    opened = true;
    return (ab_backing){
        .allocate = (void *(*)(size_t))next_symbol("malloc"),
        .allocate_zeroed = (void *(*)(size_t, size_t))next_symbol("calloc"),
        .allocate_aligned = (void *(*)(size_t, size_t))next_symbol("memalign"),
        .release = (void (*)(void *))next_symbol("free"),
        .usable_size = (size_t (*)(void *))next_symbol("malloc_usable_size"),
    };
}
