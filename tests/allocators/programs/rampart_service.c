/* What long-running services do to rampart. The argument names a scenario, which prints its figures
 * on one line. With -DPREFIXED it calls a prefixed build, to run under ThreadSanitizer. */
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef PREFIXED
void *ab_malloc(size_t size);
void ab_free(void *block);
int ab_malloc_trim(size_t pad);
struct mallinfo2 ab_mallinfo2(void);
#define malloc ab_malloc
#define free ab_free
#define malloc_trim ab_malloc_trim
#define mallinfo2() ab_mallinfo2()
#endif

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

static void require(bool condition) {
    if (!condition) {
        abort();
    }
}

static char *filled(size_t size, int byte) {
    char *block = malloc(size);
    require(block != NULL);
    return memset(block, byte, size);
}

static long status_mib(const char *field) {
    char text[8192] = "";
    FILE *status = fopen("/proc/self/status", "r");
    require(status != NULL && fread(text, 1, sizeof text - 1, status) > 0);
    fclose(status);
    return strtol(strstr(text, field) + strlen(field), NULL, 10) / 1024;
}

/* ---- A pool of threads that go to sleep ---- */

enum { POOL = 100, HELD = 48 };
static pthread_barrier_t all_have_allocated;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static atomic_int asleep;

/* With `together`, every thread allocates before any frees, so the heap does not grow later. */
static void *serve_and_sleep(void *together) {
    char *blocks[HELD];
    pthread_mutex_lock(&turn);
    for (size_t i = 0; i < HELD; i++) {
        blocks[i] = filled(50 + i * i * 50, 1);
    }
    if (together != NULL) {
        pthread_mutex_unlock(&turn);
        pthread_barrier_wait(&all_have_allocated);
        pthread_mutex_lock(&turn);
    }
    for (size_t i = 0; i < HELD; i++) {
        free(blocks[i]);
    }
    pthread_mutex_unlock(&turn);
    asleep++;
    for (;;) {
        pause();
    }
}

static void sleeping_pool(void *together) {
    pthread_barrier_init(&all_have_allocated, NULL, POOL);
    for (int i = 0; i < POOL; i++) {
        pthread_t thread;
        require(pthread_create(&thread, NULL, serve_and_sleep, together) == 0);
    }
    while (asleep < POOL) {
        usleep(1000);
    }
    long idle = status_mib("RssAnon:");
    int first = malloc_trim(0), second = malloc_trim(0);
    printf("%ld %ld %d %d\n", idle, status_mib("RssAnon:"), first, second);
}

static void pool_in_turn(void) {
    sleeping_pool(NULL);
}

static void pool_together(void) {
    sleeping_pool(&all_have_allocated);
}

/* ---- Trimming while other threads allocate ---- */

enum { WORKERS = 3, TRIMS = 100, SHELVES = 64 };
static atomic_bool stopping;
static _Atomic long operations;
static char *_Atomic shelves[SHELVES];

/* A slot that was handed out twice, or closed while live, loses its bytes or is freed twice. */
static void *keep_allocating(void *number) {
    unsigned seed = (unsigned)(uintptr_t)number;
    while (!stopping) {
        size_t size = 2 + (size_t)rand_r(&seed) % (rand_r(&seed) % 16 ? 70 : 40000);
        char *block = atomic_exchange(&shelves[rand_r(&seed) % SHELVES], filled(size, 1));
        require(block == NULL || (block[0] == 1 && block[1] == 1));
        free(block);
        atomic_fetch_add_explicit(&operations, 1, memory_order_relaxed);
    }
    return NULL;
}

static void trim_under_load(void) {
    pthread_t workers[WORKERS];
    for (uintptr_t i = 0; i < WORKERS; i++) {
        require(pthread_create(&workers[i], NULL, keep_allocating, (void *)i) == 0);
    }
    int released = 0;
    for (int i = 0; i < TRIMS; i++) {
        for (long before = operations; operations < before + 50;) {
            usleep(10);
        }
        released += malloc_trim(0);
        require(mallinfo2().uordblks < 64 * MIB);
#ifndef PREFIXED
        if (i % 30 == 0) {
            int status = 0;
            pid_t child = fork();
            if (child == 0) {
                malloc_trim(0);
                _exit(filled(40, 1) == NULL);
            }
            require(waitpid(child, &status, 0) == child && status == 0);
        }
#endif
    }
    stopping = true;
    for (int i = 0; i < WORKERS; i++) {
        pthread_join(workers[i], NULL);
    }
    printf("%d\n", released);
}

/* ---- Limits that the program sets on itself ---- */

static void late_data_limit(void) {
    size_t total = 0;
    for (; total < 20 * MIB; total += 1000) {
        filled(1000, 1);
    }
    require(setrlimit(RLIMIT_DATA, &(struct rlimit){100 * MIB, 100 * MIB}) == 0);
    while (total < 100 * MIB && malloc(1000) != NULL) {
        total += 1000;
    }
    printf("%zu\n", total / MIB);
}

/* Growing a mapping must not need the memory for both the old one and the new one. */
static void growth_under_data_limit(void) {
    require(setrlimit(RLIMIT_DATA, &(struct rlimit){100 * MIB, 100 * MIB}) == 0);
    char *block = NULL;
    size_t size = 0;
    for (; size < 100 * MIB; size += MIB) {
        char *grown = realloc(block, size + MIB);
        if (grown == NULL) {
            break;
        }
        block = grown;
    }
    free(block);
    printf("%zu\n", size / MIB);
}

static void lock_then_allocate(void) {
    if (mlockall(MCL_CURRENT | MCL_FUTURE) != 0 ||
        mmap(NULL, 256 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) {
        puts("-1");
        return;
    }
    long before = status_mib("RssAnon:");
    for (size_t total = 0; total < 40 * MIB; total += 1000) {
        filled(1000, 1);
    }
    printf("%ld\n", status_mib("RssAnon:") - before);
}

/* ---- Figures ---- */

static void print_change(struct mallinfo2 before, struct mallinfo2 now) {
    printf("%zu %zu %zu ", now.uordblks - before.uordblks, now.hblkhd - before.hblkhd,
           now.hblks - before.hblks);
}

static void figures(void) {
    static char *blocks[103];
    struct mallinfo2 start = mallinfo2();
    for (size_t i = 0; i < 100; i++) {
        blocks[i] = filled(1000, 1);
    }
    blocks[100] = filled(0, 1);
    blocks[101] = filled(256 * KIB, 1);
    blocks[102] = filled(3 * MIB, 1);
    struct mallinfo2 full = mallinfo2();
    for (size_t i = 0; i < 103; i++) {
        free(blocks[i]);
    }
    struct mallinfo2 freed = mallinfo2();
    malloc_trim(0);
    struct mallinfo2 trimmed = mallinfo2();
    print_change(start, full);
    print_change(start, freed);
    printf("%zu %zu\n", freed.fordblks - full.fordblks, trimmed.fordblks);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        {"pool_in_turn", pool_in_turn},
        {"pool_together", pool_together},
        {"trim_under_load", trim_under_load},
        {"late_data_limit", late_data_limit},
        {"growth_under_data_limit", growth_under_data_limit},
        {"lock_then_allocate", lock_then_allocate},
        {"figures", figures},
    };
    setvbuf(stdout, NULL, _IONBF, 0);
    for (size_t i = 0; argc == 2 && i < sizeof scenarios / sizeof *scenarios; i++) {
        if (strcmp(argv[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            return 0;
        }
    }
    return 2;
}
