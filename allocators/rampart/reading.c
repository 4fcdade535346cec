#include "reading.h"

#include "books.h"
#include "huge.h"
#include "marks.h"
#include "slabs.h"
#include "spares.h"

#define LEAST_SKIPPED_STRIDE 384

static ab_scanner scanner;
static bool stopped, only_written;
static rp_range mapping; /* the one that is being read, while the threads are stopped */

static bool lies_in(rp_range range, uintptr_t start, uintptr_t end) {
    return start >= range.start && end <= range.start + range.size;
}

/* No program can protect a page that holds several slots. It can protect a page within one slot,
 * but that divides the slab's mapping. */
static bool cannot_fault(const rp_span *slab) {
    uintptr_t start = (uintptr_t)rp_span_start(slab);
    return slab->stride < ab_page_size ||
           (stopped && lies_in(mapping, start, start + rp_classes[slab->kind].slab_bytes));
}

static bool is_in_use(const rp_span *slab, size_t index) {
    return index < slab->slots && AB_LOAD(&slab->states[index]) > RP_FREED;
}

/* `from` and `to` are offsets in the slab. Free slots are skipped where they are long enough for
 * that to pay. One that is handed out meanwhile cannot get a pointer without a write, and the next
 * round sees every write. */
static void mark_slots_in_use(const rp_span *slab, size_t from, size_t to) {
    const char *start = rp_span_start(slab);
    size_t stride = slab->stride;
    for (size_t index = from / stride; from < to; index++) {
        size_t end = stride < LEAST_SKIPPED_STRIDE ? to : from;
        for (; end < to && is_in_use(slab, index); index++) {
            end = (index + 1) * stride < to ? (index + 1) * stride : to;
        }
        rp_marks_add((const uintptr_t *)(start + from), (end - from) / sizeof(uintptr_t));
        from = end < to ? (index + 1) * stride : to;
    }
}

static bool mark_in_place(uintptr_t start, uintptr_t end) {
    const rp_span *slab = rp_span_holding((const void *)start);
    if (slab == NULL || !rp_has_book(slab) || rp_is_tagging()) {
        return false;
    }
    uintptr_t first = (uintptr_t)rp_span_start(slab);
    if (end > first + rp_classes[slab->kind].slab_bytes) {
        return false;
    }
    if (slab->slots == 1) {
        return !is_in_use(slab, 0);
    }
    if (!cannot_fault(slab) || !(stopped ? rp_book_of(slab)->open : rp_slab_lock_if_open(slab))) {
        return false;
    }
    mark_slots_in_use(slab, start - first, end - first);
    if (!stopped) {
        rp_arena_unlock(slab->arena);
    }
    return true;
}

/* The allocator's own records hold the addresses of freed blocks. */
static ab_reading choose(uintptr_t start, uintptr_t end, bool shared) {
    const void *first = (const void *)start;
    mapping = (rp_range){start, end - start};
    if (rp_marks_lie_at(start) || rp_span_table_lies_at(first) || rp_huge_table_lies_at(first) ||
        rp_spares_lie_at(first) || ab_is_metadata(first)) {
        return AB_READ_NOTHING;
    }
    /* Most slabs of a small heap are mappings of their own, and need no questions to the kernel. */
    const rp_span *slab = rp_span_holding(first);
    if (!only_written && slab != NULL && slab->stride < ab_page_size && mark_in_place(start, end)) {
        return AB_READ_NOTHING;
    }
    /* The heap may have grown past the watched range, which is then a mapping of its own. */
    bool watched =
        lies_in(rp_swept[RP_SPANS], start, end) || lies_in(rp_swept[RP_HUGE_BLOCKS], start, end);
    return only_written && watched && !shared ? AB_READ_WRITTEN : AB_READ_ALL;
}

void rp_reading_init(bool emulated) {
    scanner = (ab_scanner){rp_marks_add, choose, mark_in_place, emulated};
}

bool rp_read_ahead(ab_scan_progress *progress, uint64_t deadline) {
    return ab_scan_ahead(&scanner, progress, deadline);
}

bool rp_read_while_stopped(bool after_reading_ahead) {
    only_written = after_reading_ahead;
    stopped = true;
    bool complete = ab_scan_memory(&scanner);
    stopped = false;
    mapping = (rp_range){0};
    return complete;
}
