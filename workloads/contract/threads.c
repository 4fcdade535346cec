/* Many threads, and threads with little stack. */
#include "contract.h"

#include <limits.h>
#include <sched.h>
#include <sys/resource.h>

enum { MAX_THREADS = 2000, GIFT_SIZE = 300 };

static pthread_barrier_t barrier;
static void *gifts[MAX_THREADS];
static size_t thread_count;
static size_t blocks_per_thread;

/* All threads are alive at the barrier; each then frees a block of its neighbour's. */
static void *allocate_and_meet(void *argument) {
    size_t index = (uintptr_t)argument;
    size_t neighbour = (index + 1) % thread_count;
    gifts[index] = allocate_filled(GIFT_SIZE, index);
    exercise(index, blocks_per_thread, 12);
    pthread_barrier_wait(&barrier);
    verify(gifts[neighbour], GIFT_SIZE, neighbour);
    free(gifts[neighbour]);
    exercise(index, blocks_per_thread, 12);
    return NULL;
}

static void run_live_threads(size_t count, size_t blocks) {
    struct rlimit tasks;
    if (getrlimit(RLIMIT_NPROC, &tasks) == 0 && tasks.rlim_cur < 2 * count)
        skip("ulimit -u leaves too little room for %zu threads", count);
    thread_count = count;
    blocks_per_thread = blocks;
    pthread_barrier_init(&barrier, NULL, (unsigned)count);
    step("allocating in %zu live threads", count);
    run_threads(count, allocate_and_meet);
    ok("%zu threads allocated, and freed each other's blocks", count);
}

CASE(more_threads_than_cores) {
    cpu_set_t cores;
    size_t count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : 1;
    count = 4 * count < MAX_THREADS ? 4 * count : MAX_THREADS;
    run_live_threads(count, 200000 / count);
}

CASE(live_threads_256) {
    run_live_threads(256, 100);
}

CASE(live_threads_2000) {
    run_live_threads(2000, 20);
}

static void *allocate_on_small_stack(void *unused) {
    exercise(1, 200, 21);
    free(reallocate(allocate(10), 100000));
    return unused;
}

/* glibc carves static TLS out of the stack, so a large TLS block fails here too. */
static void run_on_stack(size_t size) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, size);
    step("allocating in a thread with a stack of %zu KiB", size / KIB);
    int error = pthread_create(&thread, &attributes, allocate_on_small_stack, NULL);
    REQUIRE(!error, "pthread_create refused a stack of %zu KiB: %s", size / KIB, strerror(error));
    pthread_join(thread, NULL);
    ok("works on %zu KiB", size / KIB);
}

CASE(small_stack) {
    size_t least = PTHREAD_STACK_MIN;
    run_on_stack(least > 64 * KIB ? least : 64 * KIB);
}

CASE(minimum_stack) {
    run_on_stack(PTHREAD_STACK_MIN);
}
