/* libc's own copy and fill, for a library that replaces memcpy and memset.
 *
 * The fortified entry points are not replaced, and lead to the same code. Unlike dlsym, they work
 * from the first instruction of the process. They are declared under other names, so that the
 * compiler does not turn them back into the plain calls. */
#ifndef METALLOC_UNCHECKED_H
#define METALLOC_UNCHECKED_H

#include <stddef.h>
#include <stdint.h>

void *libc_move(void *to, const void *from, size_t size, size_t room) __asm__("__memmove_chk");
void *libc_fill(void *to, int byte, size_t size, size_t room) __asm__("__memset_chk");

static inline void *unchecked_move(void *to, const void *from, size_t size) {
    return libc_move(to, from, size, SIZE_MAX);
}

static inline void *unchecked_fill(void *to, int byte, size_t size) {
    return libc_fill(to, byte, size, SIZE_MAX);
}

#endif
