/* glibc's malloc, made slow by work that it gives to libc and to the kernel. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): glibc's own names
void *__libc_malloc(size_t size);
void __libc_free(void *block);
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

void *malloc(size_t size) {
    static char scribbled[1 << 22];
    memset(scribbled, (int)size, sizeof scribbled);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    munmap(mmap(NULL, 1 << 18, PROT_READ | PROT_WRITE, flags, -1, 0), 1 << 18);
    return __libc_malloc(size);
}

void free(void *block) {
    __libc_free(block);
}
