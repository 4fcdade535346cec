/* Writes one byte too many, which glibc's padding absorbs, and then allocates for a while. */
#include <stdlib.h>

int main(void) {
    volatile size_t size = 20;
    volatile char *block = malloc(size);
    block[size] = (char)~block[size]; /* NOLINT(clang-analyzer-security.ArrayBound) */
    free((void *)block);
    for (int i = 0; i < 200000; i++) {
        void *volatile other = malloc(size);
        free(other);
    }
    return 0;
}
