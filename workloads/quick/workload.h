/* What the quick suite's programs share. Each is run as `PROGRAM SCALE THREADS`.
 *
 * Every thread does an amount of work proportional to SCALE, from a random stream of its own. The
 * printed checksum is a sum of values read back from the heap, so it depends on the arguments
 * alone: never on addresses, and never on how threads were scheduled. */
#ifndef ALLOCBENCH_WORKLOAD_H
#define ALLOCBENCH_WORKLOAD_H

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SCALE = 1000000, MAX_THREADS = 1024 };

typedef struct {
    uint64_t scale;
    unsigned threads;
} Arguments;

typedef struct {
    Arguments arguments;
    unsigned index;
    uint64_t random;
    void *shared;
} Worker;

typedef uint64_t (*Work)(Worker *worker);

__attribute__((noreturn, format(printf, 1, 2))) static inline void fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\n', stderr);
    _Exit(1);
}

static inline uint64_t parse_count(const char *name, const char *text, uint64_t limit) {
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (errno || *text < '0' || *text > '9' || *end || value < 1 || value > limit) {
        fprintf(stderr, "%s must be a whole number from 1 to %" PRIu64 ", not '%s'\n", name, limit,
                text);
        exit(2);
    }
    return value;
}

static inline Arguments parse_arguments(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s SCALE THREADS\n", argv[0]);
        exit(2);
    }
    return (Arguments){parse_count("SCALE", argv[1], MAX_SCALE),
                       (unsigned)parse_count("THREADS", argv[2], MAX_THREADS)};
}

static inline int report(const char *name, uint64_t checksum) {
    printf("%s checksum %016" PRIx64 "\n", name, checksum);
    return fflush(stdout) != 0;
}

/* Randomness */

static inline uint64_t mix(uint64_t value) {
    value = (value ^ (value >> 32U)) * 0xd6e8feb86659fd93U;
    value = (value ^ (value >> 32U)) * 0xd6e8feb86659fd93U;
    return value ^ (value >> 32U);
}

static inline uint64_t next_random(uint64_t *state) {
    return mix(*state += 0x9e3779b97f4a7c15U);
}

/* Uniform in [0, bound), for a bound below 2^32. */
static inline size_t random_below(uint64_t *state, size_t bound) {
    return (size_t)(((next_random(state) >> 32U) * bound) >> 32U);
}

/* A size in [low, low << doublings), with every doubling equally likely: small sizes are the
 * common ones, as in real programs. */
static inline size_t random_size(uint64_t *state, size_t low, unsigned doublings) {
    size_t base = low << random_below(state, doublings);
    return base + random_below(state, base);
}

/* Memory */

/* Hides a block's origin from the compiler, which could otherwise drop the allocation, or answer
 * a later read from what it remembers having written. */
static inline void *checked(void *block, size_t size) {
    __asm__ volatile("" : "+r"(block) : : "memory");
    if (!block)
        fail("the allocator returned NULL for %zu bytes", size);
    return block;
}

static inline void *allocate(size_t size) {
    return checked(malloc(size), size);
}

static inline void *allocate_zeroed(size_t count, size_t size) {
    return checked(calloc(count, size), count * size);
}

static inline void *reallocate(void *block, size_t size) {
    return checked(realloc(block, size), size);
}

/* Writes every byte. Words depend on their offset, so that a shifted copy does not verify. */
static inline void fill(void *block, size_t size, uint64_t tag) {
    unsigned char *bytes = block;
    size_t at = 0;
    for (; at + sizeof tag <= size; at += sizeof tag) {
        uint64_t word = tag + at;
        memcpy(bytes + at, &word, sizeof word);
    }
    for (; at < size; at++)
        bytes[at] = (unsigned char)(tag + at);
}

/* Checks what fill wrote, and returns the block's share of the checksum. */
static inline uint64_t verify(const void *block, size_t size, uint64_t tag) {
    const unsigned char *bytes = block;
    uint64_t wrong = 0;
    size_t at = 0;
    for (; at + sizeof tag <= size; at += sizeof tag) {
        uint64_t word;
        memcpy(&word, bytes + at, sizeof word);
        wrong |= word ^ (tag + at);
    }
    for (; at < size; at++)
        wrong |= (uint64_t)(bytes[at] != (unsigned char)(tag + at));
    if (wrong)
        fail("the live %zu-byte block at %p no longer holds what was written to it", size, block);
    return tag ^ size;
}

/* A block, with what is needed to verify it kept outside the block. */
typedef struct {
    void *bytes;
    size_t size;
    uint64_t tag;
} Block;

static inline Block make_block(size_t size, uint64_t tag) {
    Block block = {allocate(size), size, tag};
    fill(block.bytes, size, tag);
    return block;
}

/* Verifies and frees a block, if there is one, and returns its share of the checksum. */
static inline uint64_t drop_block(Block *block) {
    if (!block->bytes)
        return 0;
    uint64_t share = verify(block->bytes, block->size, block->tag);
    free(block->bytes);
    block->bytes = NULL;
    return share;
}

/* Threads */

static inline pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    int error = pthread_create(&thread, NULL, body, argument);
    if (error)
        fail("cannot start a thread: %s", strerror(error));
    return thread;
}

typedef struct {
    Worker worker;
    Work work;
    uint64_t checksum;
    pthread_t thread;
} Job;

/* The worker is copied to this thread's stack, so that no two threads write one cache line. */
static inline void *run_job(void *argument) {
    Job *job = argument;
    Worker worker = job->worker;
    job->checksum = job->work(&worker);
    return NULL;
}

/* Runs THREADS workers, the first on the calling thread, and sums their checksums. */
static inline uint64_t run_workers(Arguments arguments, Work work, void *shared) {
    static Job jobs[MAX_THREADS];
    for (unsigned i = 0; i < arguments.threads; i++) {
        jobs[i] = (Job){.worker = {arguments, i, mix(i + 1), shared}, .work = work};
        if (i > 0)
            jobs[i].thread = start_thread(run_job, &jobs[i]);
    }
    run_job(&jobs[0]);
    uint64_t checksum = jobs[0].checksum;
    for (unsigned i = 1; i < arguments.threads; i++) {
        pthread_join(jobs[i].thread, NULL);
        checksum += jobs[i].checksum;
    }
    return checksum;
}

#endif
