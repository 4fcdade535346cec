/* fork in a threaded program. POSIX promises a child nothing here, but glibc makes malloc work, and
 * programs rely on it. */
#include "contract.h"

#include <semaphore.h>
#include <stdatomic.h>

enum { THREADS = 3, SHARED = 256, SHARED_SIZE = 200 };

static atomic_bool stopping;
static void *_Atomic shared[SHARED];
static pthread_t threads[THREADS];

/* Spends nearly all its time inside the allocator, on the paths most likely to hold a lock:
 * refills, large blocks and other threads' blocks. */
static void *keep_allocating(void *index) {
    uint64_t random = (uintptr_t)index;
    while (!stopping) {
        void *burst[64];
        size_t size = random_size(&random, 14);
        for (size_t i = 0; i < COUNT(burst); i++)
            burst[i] = allocate(size);
        for (size_t i = 0; i < COUNT(burst); i++)
            free(burst[i]);
        void *mine = allocate_filled(SHARED_SIZE, 1);
        free(atomic_exchange(&shared[next_random(&random) % SHARED], mine));
        free(allocate(next_random(&random) % 2 ? 5 * MIB : 100 * KIB));
    }
    return NULL;
}

static void start_allocating(void) {
    for (size_t i = 0; i < THREADS; i++)
        threads[i] = start_thread(keep_allocating, (void *)i);
}

static void stop_allocating(void) {
    stopping = true;
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void *use_inherited_heap(void *seed) {
    for (size_t i = 0; i < SHARED; i++) {
        void *inherited = atomic_exchange(&shared[i], NULL);
        if (inherited)
            verify(inherited, SHARED_SIZE, 1);
        free(inherited);
    }
    exercise((uintptr_t)seed, 40, 16);
    free(allocate(5 * MIB));
    return NULL;
}

static void fork_repeatedly(size_t forks, bool child_starts_thread) {
    for (size_t i = 1; i <= forks; i++) {
        pid_t child = fork();
        if (child == 0) {
            if (child_starts_thread)
                pthread_join(start_thread(use_inherited_heap, (void *)i), NULL);
            use_inherited_heap((void *)i);
            _exit(0);
        }
        Outcome outcome = await_child(child);
        REQUIRE(outcome.succeeded, "child %zu of %zu %s", i, forks, outcome.summary);
    }
}

static void fork_under_load(size_t forks, bool child_starts_thread) {
    start_allocating();
    step("forking while %d threads allocate", THREADS);
    fork_repeatedly(forks, child_starts_thread);
    stop_allocating();
    ok("%zu children allocated, freed inherited blocks and exited", forks);
}

CASE(fork_while_allocating) {
    fork_under_load(200, false);
}

CASE(fork_then_threads) {
    fork_under_load(30, true);
}

CASE(fork_many) {
    fork_under_load(1000, false);
}

/* An allocator built on shared mappings must give the child a heap of its own. */
CASE(fork_copies_heap) {
    enum { BLOCKS = 400 };
    void *blocks[BLOCKS];
    size_t sizes[BLOCKS];
    uint64_t random = 1;
    for (size_t i = 0; i < BLOCKS; i++) {
        sizes[i] = random_size(&random, i % 50 ? 14 : 22);
        blocks[i] = allocate_filled(sizes[i], i);
    }
    int parent_wrote[2];
    REQUIRE(pipe(parent_wrote) == 0, "pipe failed: %s", strerror(errno));
    step("overwriting the same blocks in a parent and its child");
    pid_t child = fork();
    if (child == 0) {
        char nothing;
        close(parent_wrote[1]);
        REQUIRE(read(parent_wrote[0], &nothing, 1) == 0, "read failed: %s", strerror(errno));
        for (size_t i = 0; i < BLOCKS; i++) {
            verify(blocks[i], sizes[i], i);
            memset(blocks[i], 0, sizes[i]);
            free(blocks[i]);
        }
        exercise(2, 1000, 14);
        _exit(0);
    }
    for (size_t i = 0; i < BLOCKS; i++)
        fill(blocks[i], sizes[i], i + BLOCKS);
    close(parent_wrote[1]);
    Outcome outcome = await_child(child);
    REQUIRE(outcome.succeeded, "the child %s", outcome.summary);
    for (size_t i = 0; i < BLOCKS; i++) {
        verify(blocks[i], sizes[i], i + BLOCKS);
        free(blocks[i]);
    }
    ok("neither saw the other's writes");
}

/* modules/early.c also registers this as a handler. */
void allocate_in_fork_handler(void) {
    static uint64_t calls;
    exercise(calls++, 40, 16);
    free(allocate(5 * MIB));
}

/* This runs in a process of its own, so that a parent stuck inside fork is noticed as quickly as a
 * stuck child. */
ROLE(fork_with_handlers) {
    pthread_atfork(allocate_in_fork_handler, allocate_in_fork_handler, allocate_in_fork_handler);
    fork_repeatedly(3, false);
    start_allocating();
    fork_repeatedly(10, false);
    stop_allocating();
    ok("all three handlers allocated");
}

static void require_success(Launch launch) {
    Outcome outcome = observe(launch);
    REQUIRE(outcome.succeeded, "%s", outcome.summary);
    ok("%s", outcome.summary);
}

CASE(fork_handlers) {
    require_success((Launch){.role = "fork_with_handlers"});
}

CASE(fork_handlers_registered_early) {
    require_success((Launch){
        .role = "fork_with_handlers", .module = "early", .variable = "CONTRACT_EARLY=atfork"});
}

/* The order of locks. In each case, one thread holds a lock that fork needs, and allocates only
 * when the main thread has had time to block inside fork. An allocator that took its own locks
 * before then makes both threads wait for ever. */

enum { SETTLE_MICROSECONDS = 150000 };

static sem_t lock_is_held, about_to_fork;

static void allocate_while_fork_waits(void) {
    sem_post(&lock_is_held);
    while (sem_wait(&about_to_fork) != 0)
        continue;
    usleep(SETTLE_MICROSECONDS);
    allocate_in_fork_handler();
}

static pthread_t start_holder(void *(*holder)(void *), void *argument) {
    sem_init(&lock_is_held, 0, 0);
    sem_init(&about_to_fork, 0, 0);
    pthread_t thread = start_thread(holder, argument);
    while (sem_wait(&lock_is_held) != 0)
        continue;
    return thread;
}

NORETURN static void fork_past(pthread_t holder) {
    sem_post(&about_to_fork);
    fork_repeatedly(1, false);
    pthread_join(holder, NULL);
    ok("the thread allocated, and fork went on");
}

/* getline does the same when it enlarges its buffer. */
static void *allocate_in_stream(void *stream) {
    flockfile(stream);
    allocate_while_fork_waits();
    funlockfile(stream);
    return NULL;
}

/* Holds the list of streams, which fork needs, while it waits for the locked stream. */
static void *flush_all_streams(void *unused) {
    fflush(NULL);
    return unused;
}

ROLE(fork_behind_stream) {
    FILE *stream = fopen("/dev/null", "w");
    REQUIRE(stream, "fopen failed: %s", strerror(errno));
    pthread_t holder = start_holder(allocate_in_stream, stream);
    start_thread(flush_all_streams, NULL);
    usleep(SETTLE_MICROSECONDS);
    fork_past(holder);
}

CASE(fork_during_stdio) {
    require_success((Launch){.role = "fork_behind_stream"});
}

/* modules/early.c registers these two, as a library does to keep its own state safe in a child. */
static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;

void lock_library(void) {
    pthread_mutex_lock(&library_lock);
}

void unlock_library(void) {
    pthread_mutex_unlock(&library_lock);
}

static void *allocate_in_library(void *unused) {
    lock_library();
    allocate_while_fork_waits();
    unlock_library();
    return unused;
}

ROLE(fork_behind_library) {
    fork_past(start_holder(allocate_in_library, NULL));
}

CASE(fork_handler_takes_lock) {
    require_success((Launch){
        .role = "fork_behind_library", .module = "early", .variable = "CONTRACT_EARLY=lock"});
}

ROLE(fork_at_once) {
    start_allocating();
    fork_repeatedly(2, false);
    stop_allocating();
    ok("done");
}

CASE(fork_during_first_calls) {
    enum { PROCESSES = 20 };
    for (int i = 1; i <= PROCESSES; i++) {
        Outcome outcome = observe((Launch){.role = "fork_at_once"});
        REQUIRE(outcome.succeeded, "process %d of %d: %s", i, PROCESSES, outcome.summary);
    }
    ok("no fault in %d fresh processes", PROCESSES);
}
