/* Uses the heap in each way that calls a hook, or else commits the misuse that it is given. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void free_sized(void *block, size_t size) __attribute__((weak));

static void *allocate(__attribute__((unused)) void *argument) {
    return malloc(24);
}

// NOLINTBEGIN(clang-analyzer-*)
static void misuse(const char *kind) {
    char *volatile block = malloc(24);
    if (strcmp(kind, "heap overflow") == 0) {
        ((volatile char *)block)[24] = 'x';
    }
    free(block);
    if (strcmp(kind, "use after free") == 0) {
        *(volatile char *)block = 'x';
    }
    free(block);
}
// NOLINTEND(clang-analyzer-*)

int main(int count, char **arguments) {
    if (count > 1) {
        misuse(arguments[1]);
        return 0;
    }
    pthread_t thread;
    void *block = NULL;
    pthread_create(&thread, NULL, allocate, NULL);
    pthread_join(thread, &block);
    free_sized(block, 24);
    if (fork() == 0) {
        return 0;
    }
    wait(NULL);
    char *text = strdup("served");
    for (size_t size = 1 << 20; size <= 1 << 21; size *= 2) {
        char *larger = realloc(text, size);
        text = larger != NULL ? larger : text;
    }
    puts(text);
    free(text);
    return 0;
}
