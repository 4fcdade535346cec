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

static uint64_t next_seeded(void) {
    uint64_t value = atomic_fetch_add(&position, GOLDEN_STEP) + GOLDEN_STEP;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9ULL;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebULL;
    return value ^ (value >> 31);
}

/* Raw system calls, because libc's wrappers are cancellation points and malloc is not one. */
static long read_kernel_random(void *buffer, size_t size) {
    long count = syscall(SYS_getrandom, buffer, size, 0);
    if (count >= 0 || errno == EINTR) {
        return count < 0 ? 0 : count;
    }
    long device = syscall(SYS_openat, AT_FDCWD, "/dev/urandom", O_RDONLY | O_CLOEXEC);
    count = syscall(SYS_read, device, buffer, size);
    syscall(SYS_close, device);
    if (count <= 0) {
        ab_fail("neither getrandom nor /dev/urandom is available");
    }
    return count;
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
            count = (size_t)read_kernel_random(next, size);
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
}

/* Drawn in the parent, so that each child of a seeded run gets a different, repeatable stream. */
void ab_random_fork_prepare(void) {
    child_position = next_seeded();
}

void ab_random_fork_child(void) {
    position = child_position;
}
