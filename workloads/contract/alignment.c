/* Alignment, implied and requested. */
#include "contract.h"

static void *posix_aligned(size_t alignment, size_t size) {
    void *block = NULL;
    return posix_memalign(&block, alignment, size) == 0 ? block : NULL;
}

static void *c11_aligned(size_t alignment, size_t size) {
    return aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment);
}

static const struct {
    const char *name;
    void *(*allocate)(size_t alignment, size_t size);
} aligned_calls[] = {
    {"posix_memalign", posix_aligned}, {"aligned_alloc", c11_aligned}, {"memalign", memalign}};

static void require_aligned(const char *call, const void *block, size_t alignment, size_t size) {
    REQUIRE(block, "%s returned NULL for %zu bytes aligned to %zu", call, size, alignment);
    REQUIRE((uintptr_t)block % alignment == 0,
            "%s returned %zu bytes at an address %zu past a multiple of %zu", call, size,
            (size_t)((uintptr_t)block % alignment), alignment);
}

/* Many blocks stay live, since the first of a kind is often aligned by luck. */
static void try_alignment(size_t alignment, size_t live) {
    const size_t sizes[] = {1,         alignment / 2, alignment - 1,
                            alignment, alignment + 1, 3 * alignment};
    void *blocks[live];
    for (size_t call = 0; call < COUNT(aligned_calls); call++) {
        step("calling %s with alignment %zu", aligned_calls[call].name, alignment);
        for (size_t i = 0; i < live; i++) {
            size_t size = sizes[i % COUNT(sizes)];
            blocks[i] = aligned_calls[call].allocate(alignment, size);
            require_aligned(aligned_calls[call].name, blocks[i], alignment, size);
            fill(blocks[i], size, i);
        }
        for (size_t i = 0; i < live; i++) {
            verify(blocks[i], sizes[i % COUNT(sizes)], i);
            free(blocks[i]);
        }
    }
}

CASE(requested_alignment) {
    for (size_t alignment = sizeof(void *); alignment <= MIB; alignment *= 2)
        try_alignment(alignment, alignment <= 16 * KIB ? 300 : 18);
    ok("all aligned, from %zu bytes to 1 MiB", sizeof(void *));
}

CASE(huge_alignment) {
    try_alignment(2 * MIB, 6);
    try_alignment(4 * MIB, 6);
    ok("aligned to 2 MiB and 4 MiB");
}

CASE(small_alignment) {
    for (size_t alignment = 1; alignment <= 4; alignment *= 2) {
        for (size_t size = alignment; size <= 2 * alignment; size += alignment) {
            step("calling aligned_alloc(%zu, %zu)", alignment, size);
            void *block = aligned_alloc(hide_size(alignment), size);
            require_aligned("aligned_alloc", block, alignment, size);
            fill(block, size, 1);
            free(block);
        }
    }
    ok("alignments 1, 2 and 4 served");
}

CASE(invalid_alignment) {
    static const size_t alignments[] = {0, 1, 4, 24, 4097, SIZE_MAX};
    static char untouched;
    for (size_t i = 0; i < COUNT(alignments); i++) {
        void *block = &untouched;
        step("calling posix_memalign with alignment %zu", alignments[i]);
        int error = posix_memalign(&block, hide_size(alignments[i]), 64);
        REQUIRE(error == EINVAL, "posix_memalign with alignment %zu returned %d", alignments[i],
                error);
        REQUIRE(block == &untouched, "posix_memalign with alignment %zu failed but set its pointer",
                alignments[i]);
    }
    ok("EINVAL, pointer untouched");
}

CASE(page_alignment) {
    size_t page = (size_t)getpagesize();
    for (size_t size = 1; size < MIB; size = size * 3 + 1) {
        size_t rounded = (size + page - 1) / page * page;
        step("calling valloc(%zu) and pvalloc(%zu), and freeing both", size, size);
        void *plain = valloc(size);
        void *whole = pvalloc(size);
        require_aligned("valloc", plain, page, size);
        require_aligned("pvalloc", whole, page, size);
        fill(plain, size, 1);
        fill(whole, rounded, 2);
        verify(plain, size, 1);
        free(plain);
        free(whole);
    }
    ok("page-aligned, and pvalloc's last page usable");
}

/* Returns the weakest alignment among blocks of one size from malloc, calloc and realloc, up to
 * 16. */
static size_t weakest_alignment(size_t size) {
    void *blocks[48];
    size_t live = size <= 4 * KIB ? COUNT(blocks) : 3;
    uintptr_t bits = 16;
    for (size_t i = 0; i < live; i++) {
        blocks[i] = i % 3 == 0   ? malloc(size)
                    : i % 3 == 1 ? calloc(1, size)
                                 : realloc(allocate(size / 2 + 1), size);
        REQUIRE(blocks[i], "a request for %zu bytes returned NULL", size);
        bits |= (uintptr_t)blocks[i];
    }
    for (size_t i = 0; i < live; i++)
        free(blocks[i]);
    return bits & -bits;
}

CASE(natural_alignment) {
    step("allocating sizes from 1 byte to 4 MiB");
    for (size_t size = 1; size <= 4 * MIB; size = next_boundary_size(size)) {
        size_t needed = 16;
        while (needed > size)
            needed /= 2;
        size_t found = weakest_alignment(size);
        REQUIRE(found >= needed, "a block of %zu bytes was aligned to only %zu", size, found);
    }
    ok("aligned for any object that fits");
}

CASE(tiny_alignment) {
    size_t weakest = 16;
    for (size_t size = 1; size < 16; size++) {
        size_t found = weakest_alignment(size);
        weakest = found < weakest ? found : weakest;
    }
    measured((double)weakest);
    ok("aligned to at least %zu", weakest);
}
