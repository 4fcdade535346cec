#include "extents.h"

#include "contents.h"
#include "toolkit/atomics.h"
#include "toolkit/prefault.h"

#include <sched.h>

/* Its owner may claim this extent, but must then wait before it changes the block's pages. */
static rp_extent *_Atomic under_audit;

/* Each byte of a margin is the byte of the canary that its address selects. Margins end on a
 * multiple of 8. */
static char byte_for(uint64_t canary, const char *place) {
    return (char)(canary >> 8 * ((uintptr_t)place % 8));
}

static void fill(char *place, const char *end, uint64_t canary) {
    for (; (uintptr_t)place % 8 != 0; place++) {
        *place = byte_for(canary, place);
    }
    for (; place < end; place += 8) {
        *(rp_word *)place = canary;
    }
}

static bool is_filled(const char *place, const char *end, uint64_t canary) {
    uint64_t damage = 0;
    for (; (uintptr_t)place % 8 != 0; place++) {
        damage |= *place != byte_for(canary, place);
    }
    for (; place < end; place += 8) {
        damage |= *(const rp_word *)place ^ canary;
    }
    return damage == 0;
}

/* Reports and repairs the margin that starts at `place`. Nothing but guards lies beyond it. */
AB_SLOW static void report_margin(char *block, size_t size, char *place, uint64_t canary) {
    const char *end = place < block ? block : rp_page_end(place);
    while (place < end - 1 && *place == byte_for(canary, place)) {
        place++;
    }
    rp_report_stray_write(block, size, place);
    fill(place, end, canary);
}

void *rp_extent_begin(rp_extent *extent, char *block, size_t size, uint64_t secret) {
    if (ab_options.canary) {
        uint64_t canary = rp_canary(secret, block);
        fill(rp_page_start(block), block, canary);
        fill(block + size, rp_page_end(block + size), canary);
    }
    extent->secret = secret;
    AB_STORE(&extent->size, AB_NOT_A_BLOCK); /* a new record holds 0, which is a size */
    extent->block = block;
    extent->size = size;
    return block;
}

size_t rp_extent_size(const rp_extent *extent, const void *block) {
    return extent != NULL && extent->block == block ? extent->size : AB_NOT_A_BLOCK;
}

static void check_margins(const rp_extent *extent, char *block, size_t size) {
    uint64_t canary = rp_canary(extent->secret, block);
    char *end = block + size;
    if (!is_filled(end, rp_page_end(end), canary)) {
        report_margin(block, size, end, canary);
    }
    if (!is_filled(rp_page_start(block), block, canary)) {
        report_margin(block, size, rp_page_start(block), canary);
    }
}

/* The program may have protected the pages of a block that it never frees. */
static bool is_readable(char *margin) {
    return margin == rp_page_start(margin) ||
           ab_prefault_for_reading(rp_page_start(margin), ab_page_size);
}

void rp_extent_audit(rp_extent *extent) {
    under_audit = extent;
    char *block = extent->block;
    size_t size = extent->size;
    if (ab_options.canary && block != NULL && block == extent->block && size != AB_NOT_A_BLOCK &&
        is_readable(block) && is_readable(block + size)) {
        check_margins(extent, block, size);
    }
    under_audit = NULL;
}

/* Returns the block's size, and leaves the extent looking freed. */
static size_t claim_extent(rp_extent *extent) {
    size_t size = atomic_exchange(&extent->size, AB_NOT_A_BLOCK);
    while (AB_UNLIKELY(under_audit == extent)) {
        sched_yield();
    }
    return size;
}

size_t rp_extent_end(rp_extent *extent, void *block, rp_claim claim) {
    bool known = extent != NULL && extent->block == block;
    size_t size = known ? claim_extent(extent) : AB_NOT_A_BLOCK;
    if (size == AB_NOT_A_BLOCK) {
        rp_report_bad_free(block, known);
        return size;
    }
    rp_check_claim(claim, size, block);
    if (ab_options.canary) {
        check_margins(extent, block, size);
    }
    extent->freed_size = size;
    return size;
}

/* The eight bytes of a margin that start at any address. */
static uint64_t word_for(uint64_t canary, const char *place) {
    unsigned shift = 8 * ((uintptr_t)place % 8);
    return canary >> shift | canary << (-shift & 63);
}

/* Checks the word before the block, and every byte after it that the block is about to cover. The
 * rest of the margins is left as it is, so damage there is still found when the block ends. */
static void check_edges(char *block, size_t size, const char *new_end, uint64_t canary) {
    const char *end = block + size;
    if (block != rp_page_start(block) && *(const rp_word *)(block - 8) != canary) {
        report_margin(block, size, rp_page_start(block), canary);
    }
    uint64_t expected = word_for(canary, end), damage = 0;
    do {
        damage |= *(const rp_word *)end ^ expected;
        end += 8;
    } while (end < new_end);
    if (damage != 0) {
        report_margin(block, size, block + size, canary);
    }
}

bool rp_extent_resize_in_page(rp_extent *extent, size_t size) {
    char *block = AB_LOAD(&extent->block);
    size_t old_size = AB_LOAD(&extent->size);
    uintptr_t end = (uintptr_t)block + old_size, new_end = (uintptr_t)block + size;
    /* The last byte and the word after it must lie in one page, both before and after. */
    uintptr_t spread = ((end - 1) ^ (end + 7)) | ((new_end - 1) ^ (new_end + 7)) | (end ^ new_end);
    if (spread >= ab_page_size || old_size == AB_NOT_A_BLOCK ||
        !(ab_options.check_at_exit ? claim_extent(extent) == old_size
                                   : AB_CLAIM(&extent->size, old_size, size))) {
        return false;
    }
    uint64_t canary = 0;
    if (ab_options.canary) {
        canary = rp_canary(extent->secret, block);
        check_edges(block, old_size, block + size, canary);
    }
    if (size > old_size) {
        ab_unchecked.fill(block + old_size, 0, size - old_size);
    } else {
        fill(block + size, (char *)ab_round_up(end, 8), canary);
    }
    atomic_store_explicit(&extent->size, size, memory_order_release);
    return true;
}

size_t rp_extent_page_bytes(const rp_extent *extent) {
    size_t size = extent->size;
    const char *block = extent->block;
    return size != AB_NOT_A_BLOCK ? rp_bytes_to_hold(block, size) : 0;
}

size_t rp_extent_suspend(rp_extent *extent, char *block, size_t new_size) {
    size_t size = rp_extent_end(extent, block, (rp_claim){0});
    if (size != AB_NOT_A_BLOCK) {
        char *end = block + (size < new_size ? size : new_size);
        ab_unchecked.fill(end, 0, (size_t)(rp_page_end(end) - end));
    }
    return size;
}
