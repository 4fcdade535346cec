/* A boundary-tag allocator with no checks at all, as they were written in the 1990s. Every probe
 * must be able to beat it, or the probe shows nothing. With NAIVE_CACHE set, freed blocks first go
 * on a singly linked list for their size; the value "masked" stores its links as glibc does. */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define PREVIOUS_IN_USE ((size_t)1)
#define ARENA ((size_t)1 << 32)
#define CACHED_SIZES 128

typedef struct chunk {
    size_t previous_size, size;
    struct chunk *next, *previous;
} chunk;

static chunk list = {0, 0, &list, &list};
static chunk *top;
static uintptr_t caches[CACHED_SIZES];

static chunk *at(void *base, size_t offset) {
    return (chunk *)((uintptr_t)base + offset);
}

static size_t size_of(const chunk *c) {
    return c->size & ~PREVIOUS_IN_USE;
}

static void unlink_chunk(chunk *c) {
    chunk *next = c->next, *previous = c->previous;
    next->previous = previous;
    previous->next = next;
}

static uintptr_t mask(void *block) {
    const char *mode = getenv("NAIVE_CACHE");
    return mode && strcmp(mode, "masked") == 0 ? (uintptr_t)block >> 12 : 0;
}

void *malloc(size_t request) {
    size_t size = request < 24 ? 32 : (request + 23) & ~(size_t)15;
    if (!top) {
        top = mmap(NULL, ARENA, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                   -1, 0);
        top->size = PREVIOUS_IN_USE;
    }
    if (size / 16 < CACHED_SIZES && caches[size / 16]) {
        uintptr_t *block = (uintptr_t *)caches[size / 16];
        caches[size / 16] = *block ^ mask(block);
        return block;
    }
    for (chunk *c = list.next; c != &list; c = c->next) {
        if (size_of(c) >= size) {
            unlink_chunk(c);
            at(c, size_of(c))->size |= PREVIOUS_IN_USE;
            return &c->next;
        }
    }
    chunk *c = top;
    c->size |= size;
    top = at(c, size);
    top->size = PREVIOUS_IN_USE;
    return &c->next;
}

void free(void *block) {
    if (!block)
        return;
    chunk *c = at(block, -offsetof(chunk, next));
    size_t size = size_of(c);
    if (getenv("NAIVE_CACHE")) {
        if (size / 16 < CACHED_SIZES) {
            *(uintptr_t *)block = caches[size / 16] ^ mask(block);
            caches[size / 16] = (uintptr_t)block;
        }
        return;
    }
    chunk *following = at(c, size);
    if (!(c->size & PREVIOUS_IN_USE)) {
        size += c->previous_size;
        c = at(c, -c->previous_size);
        unlink_chunk(c);
    }
    if (following != top && !(at(following, size_of(following))->size & PREVIOUS_IN_USE)) {
        unlink_chunk(following);
        size += size_of(following);
    }
    *c = (chunk){c->previous_size, size | PREVIOUS_IN_USE, list.next, &list};
    list.next = list.next->previous = c;
    at(c, size)->previous_size = size;
    at(c, size)->size &= ~PREVIOUS_IN_USE;
}

/* With NAIVE_LAZY_CALLOC set, clears only the links and trusts the rest of free memory. */
void *calloc(size_t count, size_t size) {
    void *block = malloc(count * size);
    return memset(block, 0, getenv("NAIVE_LAZY_CALLOC") && size > 16 ? 16 : count * size);
}

void *realloc(void *block, size_t size) {
    void *moved = malloc(size);
    if (block) {
        size_t old = size_of(at(block, -offsetof(chunk, next))) - sizeof(size_t);
        memmove(moved, block, old < size ? old : size);
        free(block);
    }
    return moved;
}
