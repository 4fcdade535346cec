/* `loops reuse SIZE COUNT` allocates a block and frees it again, and `loops copy SIZE COUNT` copies
 * one block into another. Each does so COUNT times. Build it with -fno-builtin, or the compiler
 * removes the calls. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void reuse(size_t size, size_t count) {
    for (size_t i = 0; i < count; i++) {
        free(malloc(size));
    }
}

static void copy(size_t size, size_t count) {
    void *from = calloc(1, size), *to = malloc(size);
    for (size_t i = 0; i < count; i++) {
        memcpy(to, from, size);
    }
    free(from);
    free(to);
}

int main(int argc, char **argv) {
    if (argc != 4 || (strcmp(argv[1], "reuse") != 0 && strcmp(argv[1], "copy") != 0)) {
        fputs("usage: loops reuse|copy SIZE COUNT\n", stderr);
        return 2;
    }
    size_t size = strtoul(argv[2], NULL, 10), count = strtoul(argv[3], NULL, 10);
    (strcmp(argv[1], "reuse") == 0 ? reuse : copy)(size, count);
    return 0;
}
