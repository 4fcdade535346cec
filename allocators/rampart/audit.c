/* The check at exit, which finds damage to blocks that were never freed and to slots that were
 * never reused. Other threads may still be running. */
#include "books.h"
#include "huge.h"
#include "large.h"
#include "slots.h"

#include <errno.h>

/* A slot can be freed and reused between two reads, but not between so many. */
#define LOOKS 100

static bool stays_damaged(const rp_span *slab, size_t index, uint16_t state) {
    char *block = rp_span_start(slab) + index * slab->stride;
    for (int look = 0; look < LOOKS; look++) {
        bool undamaged = rp_is_undamaged(slab, index, block, rp_size_in(state, slab->stride));
        if (undamaged || slab->states[index] != state) {
            return false;
        }
    }
    return true;
}

static bool is_free_or_held(const rp_span *slab, size_t index) {
    uint64_t word = rp_free_bitmap(slab)[index / 64];
    if (ab_options.sweep) {
        word |= rp_hold_bitmap(slab, RP_HELD_EVEN)[index / 64] |
                rp_hold_bitmap(slab, RP_HELD_ODD)[index / 64];
    }
    return word >> index % 64 & 1;
}

static void audit_slab(const rp_span *slab) {
    for (size_t index = 0; index < slab->slots; index++) {
        uint16_t state = slab->states[index];
        if (is_free_or_held(slab, index)) {
            rp_slab_check(slab, index);
        } else if (state >= RP_LIVE && slab->kind < RP_FENCED_CLASSES &&
                   stays_damaged(slab, index, state)) {
            rp_report_damage(slab, rp_span_start(slab) + index * slab->stride,
                             rp_size_in(state, slab->stride));
        }
    }
}

static void audit_span(rp_span *span) {
    if (!rp_has_book(span)) {
        if (rp_large_extent(span) != NULL) {
            rp_extent_audit(&span->extent);
        }
    } else if (span->kind != RP_EMPTY_CLASS && rp_slab_lock_if_open(span)) {
        audit_slab(span);
        rp_arena_unlock(span->arena);
    }
}

/* A handler that calls exit may have interrupted the allocator, with a lock held. */
void ab_plugin_exit(void) {
    if (!ab_options.check_at_exit || ab_in_signal_handler()) {
        return;
    }
    int kept_errno = errno;
    rp_caches_trim_all(); /* This checks every slot that a thread has. */
    for (size_t offset = 0; rp_in_spans(offset); offset += rp_unit_size()) {
        audit_span(rp_span_at(offset));
    }
    for (size_t offset = 0; offset < rp_circle.bytes; offset += RP_STEP) {
        rp_extent_audit(rp_huge_extent(rp_circle.base + offset));
    }
    errno = kept_errno;
}
