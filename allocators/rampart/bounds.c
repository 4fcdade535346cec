/* Checks memcpy and the string functions against the exact size of the block that a pointer is in.
 */
#include "toolkit/copies.h"

#include "huge.h"
#include "slots.h"
#include "tags.h"

/* A freed block and the pages around a live one fault by themselves, or belong to the program. */
AB_SLOW static size_t room_in_extent(const rp_extent *extent, const char *address) {
    size_t size = extent != NULL ? AB_LOAD(&extent->size) : AB_NOT_A_BLOCK;
    if (size == AB_NOT_A_BLOCK) {
        return UNLIMITED;
    }
    const char *block = AB_LOAD(&extent->block);
    if (address < rp_page_start(block) || address >= rp_page_end(block + size)) {
        return UNLIMITED;
    }
    return address >= block && address < block + size ? (size_t)(block + size - address) : 0;
}

static inline size_t room_at(const void *pointer) {
    const char *address = rp_untagged(pointer);
    size_t offset = rp_offset_of(address);
    if (!rp_in_spans(offset)) {
        return AB_UNLIKELY(rp_huge_may_hold(address))
                   ? room_in_extent(rp_huge_extent_holding(address), address)
                   : UNLIMITED;
    }
    const rp_span *span = rp_span_at(offset);
    size_t within = offset % rp_unit_size();
    if (AB_UNLIKELY(span->slots == 0)) {
        within += (size_t)span->back << rp_unit_shift();
        span -= span->back;
        if (span->slots == 0) {
            return span->kind >= RP_CLASSES ? room_in_extent(&span->extent, address) : UNLIMITED;
        }
    }
    size_t index = (within * span->reciprocal) >> 32, used = within - index * span->stride;
    uint16_t state = index < span->slots ? AB_LOAD(&span->states[index]) : RP_NEVER_USED;
    size_t size = rp_size_in(state, span->stride);
    return state >= RP_LIVE && used < size ? size - used : 0;
}

AB_SLOW static void refuse(const void *pointer, __attribute__((unused)) size_t size,
                           direction how) {
    rp_report_copy((const char *)rp_untagged(pointer) + room_at(pointer), how == WRITING);
}
