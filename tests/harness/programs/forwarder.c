/* The least that counts as an allocator. With FORWARDER_SAYS set, it prints that as it starts. */
#include <stdio.h>
#include <stdlib.h>

void *__libc_malloc(size_t size);
void __libc_free(void *block);

void *malloc(size_t size) {
    return __libc_malloc(size);
}

#ifndef WITHOUT_FREE
void free(void *block) {
    __libc_free(block);
}
#endif

__attribute__((constructor)) static void greet(void) {
    const char *words = getenv("FORWARDER_SAYS");
    if (words) {
        puts(words);
        fprintf(stderr, "%s\n", words);
    }
}
