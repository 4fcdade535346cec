/* Threads whose free memory another thread releases. The argument names what to do:
 *
 *   pool    Threads work one after another and then sleep. Prints the resident KiB before and after
 *           malloc_trim, and then lets them all work again.
 *   timer   One thread works and sleeps, while another keeps allocating without growing the heap.
 *           Prints the resident KiB before and after some seconds of that.
 *   storm   Threads swap and verify blocks while the main thread calls malloc_trim and forks. */
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { POOL = 64, BLOCKS = 1024, WORKERS = 3, SHELVES = 64, TRIMS = 120, TIMER_SECONDS = 3 };

static sem_t worked, woken;
static size_t *_Atomic shelves[SHELVES];
static atomic_bool stopping;

static void print_resident(void) {
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (status != NULL && fgets(line, sizeof line, status) != NULL) {
        if (strncmp(line, "RssAnon:", 8) == 0) {
            printf("%ld\n", strtol(line + 8, NULL, 10));
        }
    }
    if (status != NULL) {
        fclose(status);
    }
}

/* Every word of a block holds the number of its words. */
static size_t *make(size_t words) {
    size_t *block = malloc(words * sizeof *block);
    if (block == NULL) {
        abort();
    }
    for (size_t i = 0; i < words; i++) {
        block[i] = words;
    }
    return block;
}

static void verify_and_free(size_t *block) {
    for (size_t i = 0; block != NULL && (i == 0 || i < block[0]); i++) {
        if (block[0] == 0 || block[i] != block[0]) {
            abort();
        }
    }
    free(block);
}

static void burst(void) {
    size_t *blocks[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++) {
        blocks[i] = make(8 + i % 16 * 60);
    }
    for (size_t i = 0; i < BLOCKS; i++) {
        verify_and_free(blocks[i]);
    }
}

static void *work_sleep_work(void *unused) {
    burst();
    sem_post(&worked);
    sem_wait(&woken);
    burst();
    return unused;
}

static void allocate_for_some_seconds(void) {
    for (time_t end = time(NULL) + TIMER_SECONDS; time(NULL) <= end; usleep(10000)) {
        for (int i = 0; i < 5000; i++) {
            verify_and_free(make(2));
        }
    }
}

static void run_pool(int count, int trim) {
    pthread_t threads[POOL];
    for (int i = 0; i < count; i++) {
        pthread_create(&threads[i], NULL, work_sleep_work, NULL);
        sem_wait(&worked);
    }
    print_resident();
    if (trim) {
        malloc_trim(0);
    } else {
        allocate_for_some_seconds();
    }
    print_resident();
    for (int i = 0; i < count; i++) {
        sem_post(&woken);
    }
    for (int i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
    }
}

static void *swap_blocks(void *seed) {
    unsigned state = (unsigned)(uintptr_t)seed;
    for (unsigned step = 0; !stopping; step++) {
        int bits = rand_r(&state) % (step % 16 == 0 ? 15 : 10);
        size_t *block = make(1 + (size_t)rand_r(&state) % ((size_t)1 << bits));
        verify_and_free(atomic_exchange(&shelves[rand_r(&state) % SHELVES], block));
    }
    return NULL;
}

static void trim_in_a_child(void) {
    int status = 0;
    if (fork() == 0) {
        malloc_trim(0);
        burst();
        _exit(0);
    }
    if (wait(&status) < 0 || status != 0) {
        abort();
    }
}

static void run_storm(void) {
    pthread_t threads[WORKERS];
    for (uintptr_t i = 0; i < WORKERS; i++) {
        pthread_create(&threads[i], NULL, swap_blocks, (void *)(i + 1));
    }
    int released = 0;
    for (int i = 0; i < TRIMS; i++) {
        usleep(200);
        released += malloc_trim(0);
        if (i % 60 == 0) {
            trim_in_a_child();
        }
    }
    stopping = 1;
    for (int i = 0; i < WORKERS; i++) {
        pthread_join(threads[i], NULL);
    }
    printf("%d\n", released);
}

int main(int argc, char **argv) {
    sem_init(&worked, 0, 0);
    sem_init(&woken, 0, 0);
    if (argc != 2) {
        return 2;
    }
    if (strcmp(argv[1], "storm") == 0) {
        run_storm();
    } else {
        int pool = strcmp(argv[1], "pool") == 0;
        run_pool(pool ? POOL : 1, pool);
    }
    return 0;
}
