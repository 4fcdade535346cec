/* Times malloc and free separately: calls BYTES MIB ROUNDS THREADS.
 *
 * The clock is read around a whole batch, since one reading costs as much as a call. Threads go
 * through each phase together, so a malloc contends with mallocs and a free with frees. Between
 * the phases, untimed, every block is marked at both ends and the marks are checked. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { MOST_THREADS = 4096 };

static size_t bytes, batch, rounds;
static pthread_barrier_t together;

static struct worker {
    pthread_t thread;
    uint64_t malloc_ns, free_ns, checked;
} workers[MOST_THREADS];

static _Noreturn void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    _Exit(1);
}

static uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec;
}

static uint64_t mark_and_check(char **blocks) {
    for (size_t i = 0; i < batch; i++) {
        if (!blocks[i])
            fail("the allocator returned NULL");
        memcpy(blocks[i], &i, sizeof i);
        memcpy(blocks[i] + bytes - sizeof i, &i, sizeof i);
    }
    uint64_t intact = 0;
    for (size_t i = 0; i < batch; i++)
        intact += memcmp(blocks[i], &i, sizeof i) == 0 &&
                  memcmp(blocks[i] + bytes - sizeof i, &i, sizeof i) == 0;
    if (intact != batch)
        fail("two live blocks overlap");
    return intact;
}

static void *work(void *argument) {
    struct worker *worker = argument;
    /* The list is mapped outside the heap and faulted in now, so it adds no allocator cost. */
    char **blocks = (char **)mmap(NULL, batch * sizeof *blocks, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if ((void *)blocks == MAP_FAILED)
        fail("no memory for the list of blocks");
    for (size_t round = 0; round < rounds; round++) {
        pthread_barrier_wait(&together);
        uint64_t start = now_ns();
        for (size_t i = 0; i < batch; i++)
            blocks[i] = malloc(bytes);
        worker->malloc_ns += now_ns() - start;

        pthread_barrier_wait(&together);
        worker->checked += mark_and_check(blocks);

        pthread_barrier_wait(&together);
        start = now_ns();
        for (size_t i = 0; i < batch; i++)
            free(blocks[i]);
        worker->free_ns += now_ns() - start;
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 5)
        fail("usage: calls BYTES MIB ROUNDS THREADS");
    bytes = strtoul(argv[1], NULL, 10);
    size_t held = strtoul(argv[2], NULL, 10) << 20U, threads = strtoul(argv[4], NULL, 10);
    rounds = strtoul(argv[3], NULL, 10);
    if (bytes < 2 * sizeof(size_t) || bytes > held || !rounds || !threads || threads > MOST_THREADS)
        fail("BYTES must be from 16 to MIB MiB, ROUNDS at least 1, and THREADS from 1 to 4096");
    batch = held / bytes;

    pthread_barrier_init(&together, NULL, (unsigned)threads);
    for (size_t i = 1; i < threads; i++)
        if (pthread_create(&workers[i].thread, NULL, work, &workers[i]) != 0)
            fail("cannot start a thread");
    work(&workers[0]);
    double malloc_ns = 0, free_ns = 0, calls = 0;
    for (size_t i = 0; i < threads; i++) {
        if (i > 0)
            pthread_join(workers[i].thread, NULL);
        malloc_ns += (double)workers[i].malloc_ns;
        free_ns += (double)workers[i].free_ns;
        calls += (double)workers[i].checked;
    }
    printf("blocks %.0f\nmalloc %.3f\nfree %.3f\npair %.3f\n", calls, malloc_ns / calls,
           free_ns / calls, (malloc_ns + free_ns) / calls);
    return 0;
}
