/* A plugin to copy from. It wraps the system allocator's blocks:
 *
 *     [padding] [header] [the program's bytes] [canary]
 *
 * The header lies in the heap, so its checks are a best effort: real allocators keep it apart. */
#include "allocbench.h"

#include <errno.h>

typedef struct {
    void *start; /* what the backing allocator returned */
    size_t size;
    uintptr_t tag; /* the block's address XOR a secret while it is live, and 0 afterwards */
    uintptr_t unused;
} header;

static ab_backing backing;
static uintptr_t secret;
static unsigned char canary;

void ab_plugin_init(void) {
    backing = ab_backing_open();
    ab_secret(&secret, sizeof secret);
    ab_secret(&canary, sizeof canary);
    canary |= 0x80; /* never a character or a string's terminator */
}

static header *header_of(const void *block) {
    return (header *)block - 1;
}

void *ab_plugin_allocate(size_t size, size_t alignment, bool zeroed) {
    size_t total = sizeof(header) + (alignment - AB_MIN_ALIGNMENT) + size + 1;
    char *start = zeroed ? backing.allocate_zeroed(1, total) : backing.allocate(total);
    if (start == NULL) {
        return NULL;
    }
    unsigned char *block = (void *)ab_round_up((uintptr_t)start + sizeof(header), alignment);
    *header_of(block) = (header){.start = start, .size = size, .tag = (uintptr_t)block ^ secret};
    if (ab_options.canary) {
        block[size] = canary;
    }
    return block;
}

size_t ab_plugin_usable_size(const void *block) {
    bool live = (uintptr_t)block % AB_MIN_ALIGNMENT == 0 &&
                header_of(block)->tag == ((uintptr_t)block ^ secret);
    return live ? header_of(block)->size : AB_NOT_A_BLOCK;
}

void ab_plugin_release(void *block) {
    size_t size = ab_plugin_usable_size(block);
    if (size == AB_NOT_A_BLOCK) {
        ab_report_bad_free(block, false);
        return;
    }
    if (ab_options.canary && ((unsigned char *)block)[size] != canary) {
        ab_report(AB_HEAP_OVERFLOW, block);
    }
    header_of(block)->tag = 0;
    int kept = errno;
    backing.release(header_of(block)->start);
    errno = kept;
}
