#include "extents.h"

#include "contents.h"
#include "toolkit/atomics.h"

#include <string.h>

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

void *rp_extent_begin(rp_extent *extent, char *block, size_t size, uint64_t secret) {
    if (ab_options.canary) {
        uint64_t canary = rp_canary(secret, block);
        fill(rp_page_start(block), block, canary);
        fill(block + size, rp_page_end(block + size), canary);
    }
    extent->secret = secret;
    extent->block = block;
    extent->size = size;
    return block;
}

size_t rp_extent_size(const rp_extent *extent, const void *block) {
    return extent != NULL && extent->block == block ? extent->size : AB_NOT_A_BLOCK;
}

size_t rp_extent_end(rp_extent *extent, void *block, rp_claim claim) {
    bool known = extent != NULL && extent->block == block;
    size_t size = known ? atomic_exchange(&extent->size, AB_NOT_A_BLOCK) : AB_NOT_A_BLOCK;
    if (size == AB_NOT_A_BLOCK) {
        ab_report_bad_free(block, known);
        return size;
    }
    rp_check_claim(claim, size, block);
    if (ab_options.canary) {
        uint64_t canary = rp_canary(extent->secret, block);
        char *end = (char *)block + size;
        if (!is_filled(end, rp_page_end(end), canary)) {
            ab_report(AB_HEAP_OVERFLOW, block);
        }
        if (!is_filled(rp_page_start(block), block, canary)) {
            ab_report(RP_HEAP_UNDERFLOW, block);
        }
    }
    return size;
}

size_t rp_extent_suspend(rp_extent *extent, char *block, size_t new_size) {
    size_t size = rp_extent_end(extent, block, (rp_claim){0});
    if (size != AB_NOT_A_BLOCK) {
        char *end = block + (size < new_size ? size : new_size);
        memset(end, 0, (size_t)(rp_page_end(end) - end));
    }
    return size;
}
