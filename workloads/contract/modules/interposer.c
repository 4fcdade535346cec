/* A second preload, like a tracer or a sandbox shim: it wraps calls that allocators make while
 * starting, and each wrapper allocates on first use, as dlsym itself does in older glibc. */
#undef _FORTIFY_SOURCE
#include "../contract.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>

static void *next_definition(const char *name, void **cached) {
    if (!*cached) {
        *cached = dlsym(RTLD_NEXT, name);
        free(hide(calloc(1, 32)));
    }
    return *cached;
}

#define NEXT(name, cached) ((__typeof__(&(name)))next_definition(#name, &(cached)))

char *getenv(const char *name) {
    static void *cached;
    return NEXT(getenv, cached)(name);
}

char *secure_getenv(const char *name) {
    static void *cached;
    return NEXT(secure_getenv, cached)(name);
}

int open(const char *path, int flags, ...) {
    static void *cached;
    va_list rest;
    va_start(rest, flags);
    mode_t mode = __OPEN_NEEDS_MODE(flags) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return NEXT(open, cached)(path, flags, mode);
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    static void *cached;
    return NEXT(mmap, cached)(address, size, protection, flags, file, offset);
}
