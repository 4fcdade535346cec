/* Frees a block from libc twice. */
#include <stdlib.h>
#include <string.h>

int main(void) {
    char *volatile text = strdup("text");
    free(text);
    free(text); /* NOLINT(clang-analyzer-unix.Malloc) */
    return 0;
}
