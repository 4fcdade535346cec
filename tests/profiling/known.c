/* known WHAT COUNT: does COUNT of one thing, so that two runs differ by a known amount. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long count;
static void *volatile block;

static void *allocate(void *unused) {
    for (long i = 0; i < count; i++) {
        void *volatile small = malloc(24), *volatile large = calloc(3, 100000);
        free(small);
        free(large);
    }
    return unused;
}

/* Once on a thread, and once in a child that ends without running exit handlers. */
static void allocate_everywhere(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, allocate, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) {
        allocate(NULL);
        _exit(0);
    }
    wait(NULL);
}

static void map_pages(void) {
    for (long i = 0; i < count; i++) {
        char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *page = 1;
        mprotect(page, 1, PROT_READ);
        mprotect(page, 1, PROT_NONE);
        madvise(page, 1, MADV_DONTNEED);
        munmap(page, 1);
    }
}

/* For COUNT milliseconds of CPU time, in the allocator or elsewhere in libc. */
static void spin(int allocating) {
    static char text[4096];
    while (clock() < count * (CLOCKS_PER_SEC / 1000)) {
        for (int i = 0; i < 20000; i++) {
            block = allocating ? malloc(2000) : memset(text, i, sizeof text - (size_t)i % 2);
            if (allocating)
                free(block);
        }
    }
}

/* A fixed amount of work of its own between its calls. */
static void mix(void) {
    for (long i = 0; i < count; i++) {
        block = malloc(24);
        free(block);
        for (volatile int step = 0; step < 300000; step++) {
        }
    }
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    count = strtol(argv[2], NULL, 10);
    if (strcmp(argv[1], "allocate") == 0)
        allocate_everywhere();
    else if (strcmp(argv[1], "map") == 0)
        map_pages();
    else if (strcmp(argv[1], "mix") == 0)
        mix();
    else if (strcmp(argv[1], "crash") == 0)
        raise(SIGSEGV);
    else
        spin(strcmp(argv[1], "churn") == 0);
    return 0;
}
