/* Seeds and keys. */
#include "chacha.h"
#include "core.h"

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define GOLDEN_STEP 0x9e3779b97f4a7c15ULL

/* With the seed option, secrets are a SplitMix64 sequence and this is its position. */
static _Atomic uint64_t position;
static uint64_t child_position;

/* A sandbox may refuse getrandom after start-up. Secrets then come from ChaCha20, under a key that
 * was drawn while the kernel still answered. */
static ab_chacha_key reserve_key, child_key;
static _Atomic uint64_t reserve_blocks;
static bool has_reserve;

static uint64_t next_seeded(void) {
    uint64_t value = atomic_fetch_add(&position, GOLDEN_STEP) + GOLDEN_STEP;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9ULL;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebULL;
    return value ^ (value >> 31);
}

/* Fills part of the buffer from the stream's next block, and returns how many bytes. */
static size_t read_reserve(void *buffer, size_t size) {
    ab_chacha_block block = ab_chacha(&reserve_key, reserve_blocks++);
    size = size < sizeof block ? size : sizeof block;
    memcpy(buffer, &block, size);
    return size;
}

/* This uses raw system calls, because libc's wrappers are cancellation points and malloc is not. */
static size_t read_random(void *buffer, size_t size) {
    long count = syscall(SYS_getrandom, buffer, size, 0);
    if (count > 0 || (count < 0 && errno == EINTR)) {
        return count < 0 ? 0 : (size_t)count;
    }
    if (has_reserve) {
        return read_reserve(buffer, size);
    }
    long device = syscall(SYS_openat, AT_FDCWD, "/dev/urandom", O_RDONLY | O_CLOEXEC);
    count = syscall(SYS_read, device, buffer, size);
    syscall(SYS_close, device);
    if (count <= 0) {
        ab_fail("neither getrandom nor /dev/urandom is available");
    }
    return (size_t)count;
}

void ab_secret(void *buffer, size_t size) {
    AB_KEEP_ERRNO;
    for (char *next = buffer; size > 0;) {
        size_t count;
        if (ab_options.seed != 0) {
            uint64_t value = next_seeded();
            count = size < sizeof value ? size : sizeof value;
            memcpy(next, &value, count);
        } else {
            count = read_random(next, size);
        }
        next += count;
        size -= count;
    }
}

void ab_rng_seed(ab_rng *rng) {
    ab_secret(rng, sizeof *rng);
    rng->increment |= 1;
}

void ab_random_init(void) {
    position = ab_options.seed;
    if (ab_options.seed == 0) {
        ab_secret(&reserve_key, sizeof reserve_key);
        has_reserve = true;
    }
}

/* The parent draws these, so that every child gets different streams, and a seeded run repeats. */
void ab_random_fork_prepare(void) {
    child_position = next_seeded();
    read_reserve(&child_key, sizeof child_key);
}

void ab_random_fork_child(void) {
    position = child_position;
    reserve_key = child_key;
}
