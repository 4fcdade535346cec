/* These cases record whether layouts repeat between processes, and whether a bad free is stopped.
 * `allocbench protect` measures protection itself. */
#include "contract.h"

#include <sys/personality.h>
#include <sys/uio.h>

enum { BLOCKS = 64, SIZE = 40, PROCESSES = 6 };

static uint64_t digest(uint64_t so_far, uint64_t value) {
    so_far ^= value;
    return next_random(&so_far);
}

/* Writes two digests. The first is of the order of the blocks' addresses, which does not depend on
 * where the kernel put the heap. The second is of the bytes after each block, which are read
 * through the kernel in case they lie in a guard page. */
static void describe_layout(char *text, size_t capacity) {
    char *blocks[BLOCKS];
    bool has_usable_size = allocator_defines("malloc_usable_size");
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = memset(allocate(SIZE), 0, SIZE);
    uint64_t order = 0;
    uint64_t trailers = 0;
    for (size_t i = 0; i < BLOCKS; i++) {
        size_t rank = 0;
        for (size_t j = 0; j < BLOCKS; j++)
            rank += (uintptr_t)blocks[j] < (uintptr_t)blocks[i];
        order = digest(order, rank);
        uint64_t trailer = 0;
        size_t usable = has_usable_size ? malloc_usable_size(blocks[i]) : SIZE;
        struct iovec local = {&trailer, sizeof trailer};
        struct iovec remote = {blocks[i] + usable, sizeof trailer};
        process_vm_readv(getpid(), &local, 1, &remote, 1, 0);
        trailers += digest(0, trailer);
    }
    snprintf(text, capacity, "%016lx %016lx", order, trailers);
}

ROLE(layout) {
    char text[64];
    describe_layout(text, sizeof text);
    ok("%s", text);
}

enum { DIGEST = 16 };

static size_t distinct(const Outcome *outcomes, size_t offset) {
    size_t count = 0;
    for (size_t i = 0; i < PROCESSES; i++) {
        size_t twin = 0;
        while (memcmp(outcomes[twin].result + offset, outcomes[i].result + offset, DIGEST) != 0)
            twin++;
        count += twin == i;
    }
    return count;
}

/* Address randomisation is switched off where allowed, so that any variety is the allocator's. */
CASE(layout_varies) {
    bool fixed = personality(ADDR_NO_RANDOMIZE) != -1;
    Outcome outcomes[PROCESSES];
    for (size_t i = 0; i < PROCESSES; i++) {
        outcomes[i] = observe((Launch){.role = "layout"});
        REQUIRE(outcomes[i].succeeded, "%s", outcomes[i].summary);
    }
    measured((double)distinct(outcomes, 0));
    ok("of %d processes, %zu distinct in slot order and %zu in the bytes after blocks%s", PROCESSES,
       distinct(outcomes, 0), distinct(outcomes, DIGEST + 1), fixed ? "" : " (with ASLR on)");
}

ROLE(free_stack_pointer) {
    _Alignas(64) char local[256] = {0};
    free(allocate(64));
    free(hide(local + 128));
    ok("ran on");
}

CASE(invalid_free) {
    Outcome outcome = observe((Launch){.role = "free_stack_pointer"});
    if (outcome.result[0] && outcome.message[0])
        ok("reported but not stopped: \"%s\"", outcome.message);
    if (outcome.result[0])
        ok("neither reported nor stopped");
    ok("%s: %s", outcome.message[0] ? "reported and stopped" : "stopped without a report",
       outcome.summary);
}
