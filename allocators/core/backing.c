/* The allocator that a plugin has displaced. */
#include "core.h"

#include <dlfcn.h>

static bool opened;

void *ab_next_symbol(const char *name) {
    void *symbol = dlsym(RTLD_NEXT, name);
    if (symbol == NULL) {
        ab_fail("a function of the C library is missing beneath this library");
    }
    return symbol;
}

void *ab_backing_symbol(const char *name) {
    return opened ? dlsym(RTLD_NEXT, name) : NULL;
}

ab_backing ab_backing_open(void) {
    opened = true;
    return (ab_backing){
        .allocate = (void *(*)(size_t))ab_next_symbol("malloc"),
        .allocate_zeroed = (void *(*)(size_t, size_t))ab_next_symbol("calloc"),
        .allocate_aligned = (void *(*)(size_t, size_t))ab_next_symbol("memalign"),
        .release = (void (*)(void *))ab_next_symbol("free"),
        .usable_size = (size_t (*)(void *))ab_next_symbol("malloc_usable_size"),
    };
}
