#include "unchecked.h"

#include <dlfcn.h>

/* The bytes are volatile, or the compiler would turn these loops into the calls that they serve. */
static void *move_bytes(void *to, const void *from, size_t size) {
    bool backwards = (uintptr_t)to - (uintptr_t)from < size;
    for (size_t done = 0; done < size; done++) {
        size_t at = backwards ? size - 1 - done : done;
        ((volatile char *)to)[at] = ((const char *)from)[at];
    }
    return to;
}

static void *fill_bytes(void *to, int byte, size_t size) {
    for (size_t at = 0; at < size; at++) {
        ((volatile char *)to)[at] = (char)byte;
    }
    return to;
}

struct ab_unchecked ab_unchecked = {move_bytes, fill_bytes, NULL};

/* If another library has brought this one in, libc may come before it, and nothing comes next. */
void *ab_unchecked_function(const char *name) {
    void *function = dlsym(RTLD_NEXT, name);
    return function != NULL ? function : dlsym(RTLD_DEFAULT, name);
}

void ab_unchecked_init(void) {
    ab_unchecked.move = ab_unchecked_function("memmove");
    ab_unchecked.fill = ab_unchecked_function("memset");
    ab_unchecked.format = ab_unchecked_function("__vsnprintf_chk");
    ab_make_read_only(&ab_unchecked, sizeof ab_unchecked);
}
