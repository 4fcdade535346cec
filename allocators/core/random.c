/* Seeds and keys. */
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
typedef struct {
    uint32_t words[8];
} stream_key;

static stream_key reserve_key, child_key;
static _Atomic uint64_t reserve_blocks;
static bool has_reserve;

static uint64_t next_seeded(void) {
    uint64_t value = atomic_fetch_add(&position, GOLDEN_STEP) + GOLDEN_STEP;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9ULL;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebULL;
    return value ^ (value >> 31);
}

static void quarter_round(uint32_t *x, unsigned a, unsigned b, unsigned c, unsigned d) {
    static const unsigned rotations[] = {16, 12, 8, 7};
    for (unsigned step = 0; step < 4; step++) {
        uint32_t mixed = step % 2 == 0 ? x[d] ^ (x[a] += x[b]) : x[b] ^ (x[c] += x[d]);
        x[step % 2 == 0 ? d : b] = mixed << rotations[step] | mixed >> (32 - rotations[step]);
    }
}

/* Fills up to 64 bytes from the stream's next block, and returns how many. */
static size_t read_reserve(void *buffer, size_t size) {
    uint64_t block = reserve_blocks++;
    uint32_t input[16] = {0x61707865, 0x3320646e, 0x79622d32, 0x6b206574}, x[16];
    memcpy(input + 4, &reserve_key, sizeof reserve_key);
    memcpy(input + 12, &block, sizeof block);
    memcpy(x, input, sizeof x);
    for (unsigned round = 0; round < 20; round++) {
        unsigned slant = round % 2; /* rounds take the columns and the diagonals in turn */
        for (unsigned i = 0; i < 4; i++) {
            quarter_round(x, i, 4 + (i + slant) % 4, 8 + (i + 2 * slant) % 4,
                          12 + (i + 3 * slant) % 4);
        }
    }
    for (unsigned i = 0; i < 16; i++) {
        x[i] += input[i];
    }
    size = size < sizeof x ? size : sizeof x;
    memcpy(buffer, x, size);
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
