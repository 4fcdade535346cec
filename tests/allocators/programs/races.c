/* Threads that come and go, swapping blocks, on a prefixed build under ThreadSanitizer. With the
 * argument "racy" it writes to a shared block, to show that the sanitizer is watching the heap. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *ab_malloc(size_t size);
void *ab_calloc(size_t count, size_t size);
void *ab_realloc(void *block, size_t size);
void *ab_memalign(size_t alignment, size_t size);
void ab_free(void *block);

enum { GENERATIONS = 6, THREADS = 4, STEPS = 6000, SHELVES = 512 };

static size_t *_Atomic shelves[SHELVES];
static volatile char *contested;

/* A block holds its size in its first word, and that size's low byte in its last. */
static size_t *stamp(size_t *block, size_t size) {
    if (block == NULL) {
        abort();
    }
    *block = size;
    ((unsigned char *)block)[size - 1] = (unsigned char)size;
    return block;
}

static size_t *verified(size_t *block) {
    if (block != NULL && ((unsigned char *)block)[*block - 1] != (unsigned char)*block) {
        abort();
    }
    return block;
}

static void *work(void *argument) {
    unsigned seed = (unsigned)(uintptr_t)argument;
    for (int step = 0; step < STEPS; step++) {
        int bits = step % 500 == 0 ? 21 : 4 + rand_r(&seed) % 10;
        size_t size = 9 + (size_t)rand_r(&seed) % ((size_t)1 << bits);
        size_t *block = step % 3 == 0   ? ab_malloc(size)
                        : step % 3 == 1 ? ab_calloc(1, size)
                                        : ab_memalign(64, size);
        block = verified(atomic_exchange(&shelves[rand_r(&seed) % SHELVES], stamp(block, size)));
        /* Small blocks only: the sanitizer does not follow mremap. */
        if (block != NULL && *block < 8192 && size < 8192 && step % 4 == 0) {
            block = stamp(ab_realloc(block, size), size);
        }
        ab_free(block);
        if (contested != NULL) {
            (*contested)++;
        }
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "racy") == 0) {
        contested = ab_malloc(1);
    }
    for (uintptr_t generation = 0; generation < GENERATIONS; generation++) {
        pthread_t threads[THREADS];
        for (uintptr_t i = 0; i < THREADS; i++) {
            pthread_create(&threads[i], NULL, work, (void *)(generation * THREADS + i + 1));
        }
        for (int i = 0; i < THREADS; i++) {
            pthread_join(threads[i], NULL);
        }
    }
    puts("done");
    return 0;
}
