/* What blocks hold: every byte usable, kept by realloc, and zeroed by calloc. */
#include "contract.h"

CASE(blocks_are_disjoint) {
    enum { MAX_LIVE = 20000 };
    static void *blocks[MAX_LIVE];
    static size_t sizes[MAX_LIVE];
    size_t total = 0;
    /* This takes one power of two at a time, with enough blocks to meet a guard page or a chunk's
     * end. */
    for (size_t low = 1; low < 8 * MIB; low *= 2) {
        step("writing every byte of live blocks of %zu to %zu bytes", low, 2 * low);
        size_t count = 0;
        size_t size = low;
        for (size_t bytes = 0; count < MAX_LIVE && bytes < 32 * MIB; count++) {
            sizes[count] = size;
            blocks[count] = allocate_filled(size, count);
            bytes += size;
            size = size >= 2 * low ? low : next_boundary_size(size);
        }
        for (size_t i = 0; i < count; i++)
            verify(blocks[i], sizes[i], i);
        for (size_t i = 0; i < count; i++)
            free(blocks[i]);
        total += count;
    }
    ok("%zu blocks written and read back", total);
}

static void dirty_then_calloc(size_t size, bool trim) {
    void *blocks[1024];
    size_t live = 4 * MIB / size + 2;
    live = live < COUNT(blocks) ? live : COUNT(blocks);
    for (size_t i = 0; i < live; i++)
        blocks[i] = memset(allocate(size), 0xa5, size);
    for (size_t i = 0; i < live; i++)
        free(blocks[i]);
    if (trim)
        malloc_trim(0);
    for (size_t i = 0; i < live; i++) {
        blocks[i] = i % 2 ? calloc(1, size) : calloc(size, 1);
        REQUIRE(blocks[i], "calloc returned NULL for %zu bytes", size);
        verify_zero(blocks[i], size);
        memset(blocks[i], 0x5a, size);
    }
    for (size_t i = 0; i < live; i++)
        free(blocks[i]);
}

CASE(calloc_zeroes) {
    for (size_t size = 1; size < 12 * MIB; size += size / 2 + 1) {
        step("calling calloc for %zu bytes, after dirtying and freeing that size", size);
        dirty_then_calloc(size, false);
        dirty_then_calloc(size, true);
    }
    ok("all zero, before and after malloc_trim");
}

static void *resize(void *block, size_t from, size_t to) {
    block = reallocate(block, to);
    verify(block, from < to ? from : to, from);
    fill(block, to, to);
    return block;
}

/* The size classes are closest together here, and an empty block may have no memory behind it. */
static void resize_between_small_sizes(void) {
    enum { MOST = 80 };
    for (size_t from = 0; from <= MOST; from++) {
        step("reallocating %zu bytes to each size up to %d", from, MOST);
        for (size_t to = 1; to <= MOST; to++)
            free(resize(from != 0 ? allocate_filled(from, from) : hide(malloc(0)), from, to));
    }
}

CASE(realloc_keeps_contents) {
    static const size_t sizes[] = {1, 24, 100, 4000, 4096, 70000, 300000, MIB + 1, 5 * MIB};
    step("growing one block across every boundary to 256 KiB");
    void *block = allocate_filled(1, 1);
    size_t size = 1;
    for (; size < 256 * KIB; size = next_boundary_size(size))
        block = resize(block, size, next_boundary_size(size));
    step("shrinking it again");
    for (; size > 1; size -= size / 16 + 1)
        block = resize(block, size, size - size / 16 - 1);
    free(block);
    resize_between_small_sizes();

    const EntryPoint *entries;
    size_t count = entry_points(&entries);
    for (size_t from = 0; from < COUNT(sizes); from++) {
        for (size_t to = 0; to < COUNT(sizes); to++) {
            const EntryPoint *entry = &entries[(from + to) % count];
            step("reallocating %zu bytes from %s to %zu", sizes[from], entry->name, sizes[to]);
            block = entry->allocate(sizes[from]);
            REQUIRE(block, "%s returned NULL for %zu bytes", entry->name, sizes[from]);
            fill(block, sizes[from], sizes[from]);
            free(resize(block, sizes[from], sizes[to]));
        }
    }
    ok("contents kept, growing and shrinking");
}

CASE(untouched_calloc) {
    size_t before = footprint();
    step("calling calloc for 1 GiB");
    double start = now();
    void *block = hide(calloc(1, GIB));
    double seconds = now() - start;
    REQUIRE(block, "calloc returned NULL for 1 GiB");
    size_t after = footprint();
    double resident = after > before ? (double)(after - before) / (double)MIB : 0;
    free(block);
    measured(resident);
    ok("%.1f MiB resident, in %.2f ms", resident, seconds * 1e3);
}

/* glibc's version would read another allocator's block as if it had glibc's header. */
static void require_own_usable_size(void) {
    REQUIRE(allocator_defines("malloc_usable_size"),
            "the allocator does not define malloc_usable_size");
}

CASE(usable_size) {
    require_own_usable_size();
    step("calling malloc_usable_size(NULL)");
    REQUIRE(malloc_usable_size(NULL) == 0, "malloc_usable_size(NULL) is %zu",
            malloc_usable_size(NULL));
    const EntryPoint *entries;
    size_t count = entry_points(&entries);
    for (const EntryPoint *entry = entries; entry < entries + count; entry++) {
        step("calling malloc_usable_size on blocks from %s", entry->name);
        for (size_t size = 1; size <= 2 * MIB; size = next_boundary_size(size)) {
            void *block = entry->allocate(size);
            REQUIRE(block, "%s returned NULL for %zu bytes", entry->name, size);
            size_t usable = malloc_usable_size(block);
            REQUIRE(usable >= size, "a block of %zu bytes from %s has a usable size of %zu", size,
                    entry->name, usable);
            free(block);
        }
    }
    ok("never below the request, and 0 for NULL");
}

CASE(usable_bytes_are_writable) {
    require_own_usable_size();
    const EntryPoint *entries;
    size_t count = entry_points(&entries);
    void *blocks[16];
    size_t turn = 0;
    step("writing every usable byte of blocks up to 2 MiB, then freeing them");
    for (size_t size = 1; size <= 2 * MIB; size = next_boundary_size(size)) {
        size_t live = size <= 16 * KIB ? COUNT(blocks) : 2;
        for (size_t i = 0; i < live; i++) {
            blocks[i] = entries[turn++ % count].allocate(size);
            REQUIRE(blocks[i], "a request for %zu bytes returned NULL", size);
            fill(blocks[i], malloc_usable_size(blocks[i]), i);
        }
        for (size_t i = 0; i < live; i++) {
            verify(blocks[i], malloc_usable_size(blocks[i]), i);
            free(blocks[i]);
        }
    }
    ok("no alarm, and no other block changed");
}

CASE(realloc_keeps_slack) {
    require_own_usable_size();
    size_t with_slack = 0;
    size_t lost = 0;
    step("reallocating blocks whose usable bytes are all written");
    for (size_t size = 1; size <= 64 * KIB; size = next_boundary_size(size)) {
        unsigned char *block = allocate(size);
        size_t usable = malloc_usable_size(block);
        int mark = (int)(size % 255) + 1;
        memset(block, mark, usable);
        block = reallocate(block, 2 * usable + 64);
        with_slack += usable > size;
        lost += usable > size && (block[size] != mark || block[usable - 1] != mark);
        free(block);
    }
    if (with_slack == 0)
        ok("there are no usable bytes beyond the request");
    if (lost == 0)
        ok("kept");
    ok("lost at %zu of %zu sizes", lost, with_slack);
}

CASE(usable_size_is_exact) {
    require_own_usable_size();
    size_t most = 0;
    for (size_t size = 1; size <= 64 * KIB; size = next_boundary_size(size)) {
        void *block = allocate(size);
        size_t usable = malloc_usable_size(block);
        most = usable > size + most ? usable - size : most;
        free(block);
    }
    measured((double)most);
    if (most == 0)
        ok("never more than the request");
    ok("up to %zu bytes more than the request", most);
}
