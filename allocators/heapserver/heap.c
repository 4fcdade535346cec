#include "heap.h"

#include "bins.h"
#include "bitmap.h"
#include "vault.h"

#define MIN_CONSOLIDATION (((uint64_t)64 << 10) / GRANULE)
#define MAX_KEPT (32 * HUGE_CHUNK)
#define SPARE_WORDS 4 /* chunk_size looks past the top */
/* The vault also holds the free lists, and the addresses of outgrown bitmaps. */
#define VAULT_PER_BITMAP 8

uint64_t (*bitmap)[PLANES];

static ab_region bitmap_region;
static size_t bitmap_in_vault; /* its size, in mprotect mode */
static ab_rng rng;
static uint64_t base;              /* the heap's address, for alignment */
static uint64_t top = 1, limit;    /* chunks end at `top`, and the client's mapping at `limit` */
static uint64_t highest_top;       /* the heap above this has never been used, and is zero */
static uint64_t resident = 1;      /* the highest top since the last trim */
static uint64_t unmergeable;       /* granules in fast chunks that the last consolidation left */
static uint64_t kept = HUGE_CHUNK; /* less free memory than this keeps its pages */

static size_t bitmap_bytes(uint64_t granules) {
    return (granules / 64 + SPARE_WORDS) * sizeof *bitmap;
}

void heap_open(const ab_region *heap) {
    base = (uintptr_t)heap->base / GRANULE;
    size_t most = bitmap_bytes(heap->capacity / GRANULE) + ab_page_size;
    if (ab_options.mode == MPROTECT) {
        vault_open(VAULT_PER_BITMAP * most);
    } else {
        ab_region_open(&bitmap_region, most);
        bitmap = (uint64_t (*)[PLANES])bitmap_region.base;
    }
    bins_open();
}

static bool grow_bitmap(size_t bytes) {
    if (ab_options.mode != MPROTECT) {
        return ab_region_grow(&bitmap_region, bytes);
    }
    if (bytes > bitmap_in_vault) {
        bytes = ab_round_up(2 * bytes, ab_page_size);
        void *moved = vault_enlarge(bitmap, bitmap_in_vault, bytes);
        if (moved == NULL) {
            return false;
        }
        bitmap = moved;
        bitmap_in_vault = bytes;
    }
    return true;
}

void heap_reseed(uint64_t extra) {
    ab_rng_seed(&rng);
    rng.state ^= extra;
}

static void set_top(uint64_t at) {
    top = at;
    put_bit(DELIMITER, top, true);
    put_bit(VALUE, top, true);
    resident = top > resident ? top : resident;
    highest_top = top > highest_top ? top : highest_top;
}

static void list(uint64_t chunk, uint64_t size) {
    mark_chunk(chunk, size, false);
    bins_add(chunk, size);
}

/* Merges the free chunks from `end` on into the one before, and returns its new end. */
static uint64_t absorb_following(uint64_t end) {
    while (!bit(VALUE, end)) {
        uint64_t size = chunk_size(end);
        bins_forget(size);
        put_bit(DELIMITER, end, false);
        end += size;
    }
    return end;
}

/* Frees a range that is in no list, together with all the free chunks on both sides. */
static void coalesce(uint64_t start, uint64_t end) {
    end = absorb_following(end);
    while (!bit(VALUE, start - 1)) {
        uint64_t before = chunk_before(start);
        bins_forget(start - before);
        put_bit(DELIMITER, start, false);
        start = before;
    }
    if (end == top) {
        put_bit(DELIMITER, top, false);
        set_top(start);
    } else {
        list(start, end - start);
    }
}

/* The gap becomes a chunk that is promised to nobody, so it is neither merged nor freed. */
static void step_over_gap(uint64_t resumes) {
    uint64_t old_top = top, gap = limit > top ? limit : top;
    mark_chunk(gap, resumes - gap, true);
    put_bit(PROMISED, gap, true);
    set_top(resumes);
    if (old_top != gap) {
        list(old_top, gap - old_top);
    }
}

bool heap_grow(uint64_t size, uint64_t resumes) {
    if (size <= limit || !grow_bitmap(bitmap_bytes(size))) {
        return false;
    }
    if (limit == 0) {
        /* Nobody gets granule 0: the client would take that much-recycled chunk for a huge one. */
        mark_chunk(0, 1, true);
        set_top(1);
    }
    if (resumes > limit && resumes > top) {
        step_over_gap(resumes);
    }
    limit = size;
    return true;
}

static void merge_if_possible(uint64_t chunk, uint64_t size) {
    uint64_t end = chunk + size;
    if (!bit(VALUE, end) || end == top || !bit(VALUE, chunk - 1)) {
        bins_forget(size);
        coalesce(chunk, end);
    }
}

void heap_consolidate(void) {
    bins_visit_fast(merge_if_possible);
    unmergeable = bins_fast_total();
}

/* Consolidation walks every fast chunk, so it waits until there are enough new ones to pay for
 * the walk. */
static bool consolidate_if_due(void) {
    uint64_t total = bins_fast_total();
    unmergeable = total < unmergeable ? total : unmergeable;
    if (total < unmergeable + unmergeable / 2 + top / 32 + MIN_CONSOLIDATION) {
        return false;
    }
    heap_consolidate();
    return true;
}

static uint64_t padded(uint64_t size) {
    if (size * GRANULE < ab_options.padding_from) {
        return size;
    }
    uint64_t most = (size * ab_options.padding_permille + 999) / 1000;
    uint64_t cap = (ab_options.padding_bytes + GRANULE - 1) / GRANULE;
    return size + ab_random_below(&rng, (uint32_t)(most < cap ? most : cap) + 1);
}

static span recycle(uint64_t size) {
    span found = bins_take_exact(size, &rng);
    if (found.size == 0) {
        found = bins_take(size, &rng);
    }
    if (found.size == 0 && consolidate_if_due()) {
        found = bins_take(size, &rng);
    }
    return found;
}

bool heap_choose(uint64_t size, uint64_t alignment, placement *chosen) {
    size = padded(size);
    if (size >= HUGE_CHUNK && alignment < HUGE_ALIGNMENT) {
        alignment = HUGE_ALIGNMENT;
    }
    span source = recycle(size + alignment - 1);
    uint64_t from = source.size != 0 ? source.start : top;
    uint64_t start = ab_round_up(base + from, alignment) - base;
    *chosen = (placement){{start, size}, source, size};
    if (source.size != 0) {
        return true;
    }
    if (start + size > limit) {
        return false;
    }
    chosen->source = (span){top, start + size - top};
    chosen->used_before = highest_top > start ? highest_top - start : 0;
    set_top(start + size);
    return true;
}

void heap_commit(const placement *chosen) {
    span chunk = chosen->chunk, source = chosen->source;
    uint64_t end = chunk.start + chunk.size, source_end = source.start + source.size;
    mark_chunk(chunk.start, chunk.size, true);
    if (end != source_end) {
        list(end, source_end - end);
    }
    if (chunk.start != source.start) {
        list(source.start, chunk.start - source.start);
    }
}

bool heap_is_allocated(uint64_t chunk) {
    return chunk != 0 && chunk < top && bit(DELIMITER, chunk) && bit(VALUE, chunk);
}

bool heap_was_freed(uint64_t chunk) {
    return chunk < highest_top && bit(WAS_FREED, chunk);
}

void heap_release(uint64_t chunk) {
    uint64_t size = chunk_size(chunk);
    if (AB_LIKELY(size <= FAST_CHUNK)) {
        list(chunk, size);
    } else {
        coalesce(chunk, chunk + size);
    }
}

bool heap_resize(uint64_t chunk, uint64_t size) {
    size = padded(size);
    uint64_t old_end = chunk + chunk_size(chunk), end = chunk + size, reach = old_end;
    if (size >= HUGE_CHUNK && chunk % HUGE_ALIGNMENT != 0) {
        return false;
    }
    while (reach < end && !bit(VALUE, reach)) {
        reach += chunk_size(reach);
    }
    if (reach < end && (reach != top || end > limit)) {
        return false;
    }
    reach = absorb_following(old_end);
    if (reach == top) {
        put_bit(DELIMITER, top, false);
        set_top(end);
    } else if (reach != end) {
        list(end, reach - end);
    }
    mark_chunk(chunk, size, true);
    return true;
}

/* A program that freed this much may well ask for it again, so the threshold rises each time. */
bool heap_worth_discarding(uint64_t size) {
    if (size < kept) {
        return false;
    }
    kept = 2 * size < MAX_KEPT ? 2 * size : MAX_KEPT;
    return true;
}

uint64_t heap_trim(span idle) {
    bool forced = idle.size != 0 && idle.start + idle.size > top;
    if (!forced && !heap_worth_discarding((resident - top) / 2)) {
        return 0;
    }
    resident = top;
    uint64_t end = ab_round_up(top, ab_page_size / GRANULE);
    if (end >= limit) {
        return 0;
    }
    limit = end;
    return limit;
}

span heap_next_idle(uint64_t from) {
    uint64_t page = ab_page_size / GRANULE, start = from;
    bool valid = from < top && limit != 0 && bit(DELIMITER, from);
    for (uint64_t at = from; valid && at < top;) {
        uint64_t end = at + chunk_size(at);
        if (bit(VALUE, at)) {
            start = end;
        } else if (bit(VALUE, end) && ab_round_up(start, page) + page <= end) {
            return (span){start, end - start};
        }
        at = end;
    }
    return (span){0};
}

span heap_above_top(void) {
    return (span){top, resident - top};
}

uint64_t heap_in_use(void) {
    uint64_t used = 0;
    for (uint64_t at = 1; at < top;) {
        uint64_t size = chunk_size(at);
        used += bit(VALUE, at) && !bit(PROMISED, at) ? size : 0;
        at += size;
    }
    return used;
}
