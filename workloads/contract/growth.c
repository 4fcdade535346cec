/* Memory must level off when live data is bounded.
 *
 * A randomised allocator touches new slots for a long time before it has touched all that it will,
 * so growth is judged over the second half of the run only, and a run that is still growing is
 * doubled, up to a limit. Warm-up dies away under doubling; a leak keeps its rate per unit of
 * work, and fails however long the run. */
#include "growth.h"

#include <semaphore.h>

enum { STRIDES = 10, BYTES_PER_THREAD = 128, BYTES_PER_BLOCK = 1 };

typedef struct {
    void (*run)(size_t units);
    const char *unit;
    size_t units;
    size_t most_units;
    size_t allowance; /* bytes of growth per unit */
} Workload;

static Workload over_threads(void (*run)(size_t), size_t threads) {
    return (Workload){run, "thread", threads, threads < 20000 ? 80000 : 4 * threads,
                      BYTES_PER_THREAD};
}

static Workload over_blocks(void (*run)(size_t)) {
    return (Workload){run, "block", 1000000, 16000000, BYTES_PER_BLOCK};
}

/* Stops a gross leak before it can exhaust the machine. */
static size_t run_and_measure(const Workload *workload, size_t units) {
    size_t bytes = 0;
    for (size_t stride = 0; stride < STRIDES; stride++) {
        workload->run(units / STRIDES);
        bytes = footprint();
        REQUIRE(bytes < GIB, "memory passed 1 GiB");
    }
    return bytes;
}

NORETURN static void require_level(Workload workload) {
    size_t half = workload.units / 2;
    step("running the first %zu %ss", half, workload.unit);
    size_t before = run_and_measure(&workload, half);
    for (;; half *= 2) {
        step("running %ss %zu to %zu", workload.unit, half, 2 * half);
        size_t after = run_and_measure(&workload, half);
        double rate = after > before ? (double)(after - before) / (double)half : 0;
        bool level = rate <= (double)workload.allowance;
        if (level || 2 * half >= workload.most_units) {
            measured(rate);
            (level ? ok : fail)("%.1f MiB after %zu %ss and %.1f MiB after %zu: %.1f bytes per %s",
                                (double)before / (double)MIB, half, workload.unit,
                                (double)after / (double)MIB, 2 * half, rate, workload.unit);
        }
        before = after;
    }
}

/* Threads that come and go */

static void *(*thread_body)(void *);
static uintptr_t threads_started;
static sem_t finished;

static void run_joined(size_t threads) {
    while (threads-- > 0)
        pthread_join(start_thread(thread_body, (void *)threads_started++), NULL);
}

void require_level_over_threads(size_t threads, void *(*body)(void *)) {
    thread_body = body;
    require_level(over_threads(run_joined, threads));
}

static void *allocate_briefly(void *index) {
    exercise((uintptr_t)index, 20, 10);
    return NULL;
}

static void *allocate_and_signal(void *index) {
    allocate_briefly(index);
    sem_post(&finished);
    return NULL;
}

static void run_detached(size_t threads) {
    while (threads-- > 0) {
        pthread_detach(start_thread(allocate_and_signal, (void *)threads_started++));
        while (sem_wait(&finished) != 0)
            continue;
    }
}

static void require_level_over_detached_threads(size_t threads) {
    sem_init(&finished, 0, 0);
    require_level(over_threads(run_detached, threads));
}

CASE(joined_threads) {
    require_level_over_threads(5000, allocate_briefly);
}

CASE(detached_threads) {
    require_level_over_detached_threads(5000);
}

CASE(joined_threads_50000) {
    require_level_over_threads(50000, allocate_briefly);
}

CASE(detached_threads_50000) {
    require_level_over_detached_threads(50000);
}

static pthread_key_t key;

/* Setting the key again brings a second round of destructors, which comes after the allocator's
 * own whatever the order of their keys. */
static void allocate_in_destructor(void *round) {
    exercise((uintptr_t)round, 10, 10);
    if ((uintptr_t)round == 1)
        pthread_setspecific(key, (void *)2);
}

static void *set_key(void *index) {
    if ((uintptr_t)index % 2)
        allocate_briefly(index);
    pthread_setspecific(key, (void *)1);
    return NULL;
}

CASE(key_destructors) {
    free(allocate(1));
    pthread_key_create(&key, allocate_in_destructor);
    require_level_over_threads(10000, set_key);
}

/* glibc itself calls free as a thread ends, after every destructor has run. */
static void *never_allocate(void *unused) {
    return unused;
}

CASE(idle_threads) {
    require_level_over_threads(10000, never_allocate);
}

/* strerror's text for an unknown number lives in a block that glibc frees at that same point. */
static void *leave_block_to_libc(void *unused) {
    hide(strerror(100000));
    return unused;
}

CASE(free_after_destructors) {
    require_level_over_threads(10000, leave_block_to_libc);
}

/* Producer and consumer, over a queue of two batches */

enum { BATCH = 2500, BATCHES = 2 };

static void *queue[BATCHES][BATCH];
static sem_t empty_batches, full_batches;
static bool consumer_allocates;

static size_t message_size(size_t position) {
    return 32 + position * 37 % 480;
}

static void *consume(void *unused) {
    for (size_t batch = 0;; batch++) {
        while (sem_wait(&full_batches) != 0)
            continue;
        for (size_t i = 0; i < BATCH; i++) {
            verify(queue[batch % BATCHES][i], message_size(i), i);
            free(queue[batch % BATCHES][i]);
        }
        if (consumer_allocates)
            exercise(batch, 50, 9);
        sem_post(&empty_batches);
    }
    return unused;
}

/* Returns with the queue drained, so that every measurement sees the same live data. */
static void produce(size_t blocks) {
    static size_t batch;
    for (size_t sent = 0; sent < blocks; sent += BATCH, batch++) {
        while (sem_wait(&empty_batches) != 0)
            continue;
        for (size_t i = 0; i < BATCH; i++)
            queue[batch % BATCHES][i] = allocate_filled(message_size(i), i);
        sem_post(&full_batches);
    }
    for (int idle = 0; sem_getvalue(&empty_batches, &idle) == 0 && idle < BATCHES;)
        usleep(100);
}

static void require_level_over_queue(void) {
    sem_init(&empty_batches, 0, BATCHES);
    sem_init(&full_batches, 0, 0);
    start_thread(consume, NULL);
    require_level(over_blocks(produce));
}

CASE(producer_consumer) {
    consumer_allocates = true;
    require_level_over_queue();
}

CASE(consumer_only_frees) {
    require_level_over_queue();
}

static void churn(size_t blocks) {
    static uint64_t round;
    exercise(round++, blocks, 10);
}

CASE(steady_churn) {
    require_level(over_blocks(churn));
}
