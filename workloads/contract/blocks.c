/* Making, filling and verifying blocks. */
#include "contract.h"

void *hide(void *pointer) {
    __asm__ volatile("" : "+r"(pointer) : : "memory");
    return pointer;
}

size_t hide_size(size_t size) {
    __asm__ volatile("" : "+r"(size));
    return size;
}

uint64_t next_random(uint64_t *state) {
    uint64_t value = *state += 0x9e3779b97f4a7c15U;
    value = (value ^ (value >> 32U)) * 0xd6e8feb86659fd93U;
    value = (value ^ (value >> 32U)) * 0xd6e8feb86659fd93U;
    return value ^ (value >> 32U);
}

size_t random_size(uint64_t *state, unsigned bits) {
    size_t bound = (size_t)8 << (next_random(state) % (bits - 2));
    return 1 + next_random(state) % bound;
}

/* Depends on the tag and the offset, so neither another block's bytes nor a shifted copy match. */
static uint64_t pattern(uint64_t tag, size_t offset) {
    return (tag + 1) * 0xd6e8feb86659fd93U + (offset / 8) * 0x9e3779b97f4a7c15U;
}

static unsigned char pattern_byte(uint64_t tag, size_t offset) {
    uint64_t word = pattern(tag, offset);
    return ((const unsigned char *)&word)[offset % 8];
}

void fill(void *block, size_t size, uint64_t tag) {
    unsigned char *bytes = block;
    size_t at = 0;
    for (; at + 8 <= size; at += 8) {
        uint64_t word = pattern(tag, at);
        __builtin_memcpy(bytes + at, &word, 8);
    }
    for (; at < size; at++)
        bytes[at] = pattern_byte(tag, at);
}

void verify(const void *block, size_t size, uint64_t tag) {
    const unsigned char *bytes = block;
    size_t at = 0;
    for (; at + 8 <= size; at += 8) {
        uint64_t word;
        __builtin_memcpy(&word, bytes + at, 8);
        if (word != pattern(tag, at))
            break;
    }
    for (; at < size; at++)
        REQUIRE(bytes[at] == pattern_byte(tag, at),
                "byte %zu of %zu in a live block is 0x%02x, where 0x%02x was written", at, size,
                bytes[at], pattern_byte(tag, at));
}

void verify_zero(const void *block, size_t size) {
    const unsigned char *bytes = block;
    if (size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0))
        return;
    for (size_t at = 0; at < size; at++)
        REQUIRE(bytes[at] == 0, "byte %zu of %zu from calloc is 0x%02x", at, size, bytes[at]);
}

void *allocate(size_t size) {
    void *block = hide(malloc(size));
    REQUIRE(block, "malloc(%zu) returned NULL", size);
    return block;
}

void *reallocate(void *old, size_t size) {
    void *block = realloc(old, size);
    REQUIRE(block, "realloc to %zu bytes returned NULL", size);
    return block;
}

void *allocate_filled(size_t size, uint64_t tag) {
    void *block = allocate(size);
    fill(block, size, tag);
    return block;
}

void exercise(uint64_t seed, size_t count, unsigned bits) {
    enum { LIVE = 16 };
    void *blocks[LIVE] = {0};
    size_t sizes[LIVE] = {0};
    uint64_t random = seed;
    for (size_t i = 0; i < count + LIVE; i++) {
        size_t slot = i % LIVE;
        uint64_t tag = seed * LIVE + slot;
        if (i >= LIVE) {
            verify(blocks[slot], sizes[slot], tag);
            free(blocks[slot]);
        }
        if (i < count) {
            sizes[slot] = random_size(&random, bits);
            blocks[slot] = allocate_filled(sizes[slot], tag);
        }
    }
}

/* The sequence has every size up to 272. After that it has, for each eighth of a power of two, the
 * sizes that a header or a canary of 1, 8 or 16 bytes would push across that boundary. */
size_t next_boundary_size(size_t size) {
    static const int offsets[] = {-16, -8, -1, 0, 1};
    if (size < 272)
        return size + 1;
    size_t spacing = (size_t)1 << (60U - (unsigned)__builtin_clzl(size));
    for (size_t boundary = size - size % spacing;; boundary += spacing)
        for (size_t i = 0; i < COUNT(offsets); i++)
            if (boundary + (size_t)offsets[i] > size)
                return boundary + (size_t)offsets[i];
}

enum { ALIGNMENT = 64 };

static void *by_calloc(size_t size) {
    return calloc(1, size);
}

static void *by_realloc(size_t size) {
    return realloc(hide(NULL), size);
}

static void *by_reallocarray(size_t size) {
    return reallocarray(hide(NULL), size, 1);
}

static void *by_posix_memalign(size_t size) {
    void *block = NULL;
    int error = posix_memalign(&block, ALIGNMENT, size);
    REQUIRE(error || block || size == 0, "posix_memalign(%d, %zu) returned 0 and no block",
            ALIGNMENT, size);
    errno = error;
    return error ? NULL : block;
}

/* C11 lets aligned_alloc refuse a size that is not a multiple of the alignment. */
static void *by_aligned_alloc(size_t size) {
    size_t padded = size > SIZE_MAX - ALIGNMENT ? size : size + ALIGNMENT - 1;
    return aligned_alloc(ALIGNMENT, padded - padded % ALIGNMENT);
}

static void *by_memalign(size_t size) {
    return memalign(ALIGNMENT, size);
}

size_t entry_points(const EntryPoint **found) {
    static const EntryPoint all[] = {
        {"malloc", malloc, 1, false, false},
        {"calloc", by_calloc, 1, true, false},
        {"realloc", by_realloc, 1, false, false},
        {"reallocarray", by_reallocarray, 1, false, false},
        {"posix_memalign", by_posix_memalign, ALIGNMENT, false, false},
        {"aligned_alloc", by_aligned_alloc, ALIGNMENT, false, false},
        {"memalign", by_memalign, ALIGNMENT, false, true},
        {"valloc", valloc, 4096, false, true},
        {"pvalloc", pvalloc, 4096, false, true},
    };
    static EntryPoint defined[COUNT(all)];
    size_t count = 0;
    for (size_t i = 0; i < COUNT(all); i++)
        if (allocator_defines(all[i].name))
            defined[count++] = all[i];
    *found = defined;
    return count;
}
