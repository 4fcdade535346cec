/* Frees a block twice, on a line that the tests know. */
#include <stdlib.h>

__attribute__((noinline)) static int free_again(void *block) {
    free(block); // NOLINT(clang-analyzer-unix.Malloc)
    return 0;
}

int main(void) {
    void *volatile block = malloc(24);
    free(block);
    return free_again(block); // NOLINT(clang-analyzer-unix.Malloc)
}
