#include "marks.h"

#include "huge.h"
#include "spans.h"
#include "toolkit/sieve.h"

#define GRANULE_SHIFT 4
#define BATCH 512

rp_range rp_swept[RP_RANGES];

static ab_region memory;
static size_t bytes_in_use;
static uint64_t *granules;
static bool *steps;

void rp_marks_init(void) {
    ab_region_open(&memory, (size_t)1 << 34);
}

bool rp_marks_begin(void) {
    rp_swept[RP_SPANS] = (rp_range){(uintptr_t)rp_heap.base, rp_heap.used};
    rp_swept[RP_HUGE_BLOCKS] = (rp_range){(uintptr_t)rp_circle.base, rp_circle.bytes};
    size_t bitmap_bytes = (rp_swept[RP_SPANS].size >> GRANULE_SHIFT) / 8;
    size_t needed = bitmap_bytes + rp_swept[RP_HUGE_BLOCKS].size / RP_STEP;
    if (!ab_region_grow(&memory, needed)) {
        return false;
    }
    bytes_in_use = ab_round_up(needed, ab_page_size);
    granules = (uint64_t *)memory.base;
    steps = (bool *)memory.base + bitmap_bytes;
    return true;
}

void rp_marks_add(const uintptr_t *words, size_t count) {
    const rp_range spans = rp_swept[RP_SPANS], huge = rp_swept[RP_HUGE_BLOCKS];
    /* The huge blocks lie above the spans, because their region was opened later. */
    const size_t reach = huge.start + huge.size - spans.start;
    uint64_t *bits = granules;
    for (size_t done = 0; done < count; done += BATCH) {
        uintptr_t found[BATCH];
        size_t length = ab_sieve(words + done, count - done < BATCH ? count - done : BATCH,
                                 spans.start, reach, found);
        for (size_t i = 0; i < length; i++) {
            size_t granule = found[i] >> GRANULE_SHIFT,
                   beyond = found[i] + spans.start - huge.start;
            if (AB_LIKELY(found[i] < spans.size)) {
                bits[granule / 64] |= (uint64_t)1 << granule % 64;
            } else if (beyond < huge.size) {
                steps[beyond / RP_STEP] = true;
            }
        }
    }
}

static bool is_any_step_marked(size_t offset, size_t size) {
    for (size_t step = offset / RP_STEP; step < (offset + size) / RP_STEP; step++) {
        if (steps[step]) {
            return true;
        }
    }
    return false;
}

bool rp_is_marked(const char *start, size_t size) {
    size_t offset = (uintptr_t)start - rp_swept[RP_SPANS].start;
    if (AB_UNLIKELY(offset >= rp_swept[RP_SPANS].size)) {
        return is_any_step_marked((uintptr_t)start - rp_swept[RP_HUGE_BLOCKS].start, size);
    }
    size_t first = offset >> GRANULE_SHIFT, last = (offset + size - 1) >> GRANULE_SHIFT;
    uint64_t found = granules[first / 64] & UINT64_MAX << first % 64;
    for (size_t word = first / 64; word < last / 64; word++) {
        if (found != 0) {
            return true;
        }
        found = granules[word + 1];
    }
    return found << (63 - last % 64) != 0;
}

void rp_marks_clear(void) {
    ab_zero_pages(memory.base, bytes_in_use);
}

bool rp_marks_lie_at(uintptr_t address) {
    return address - (uintptr_t)memory.base < memory.mapped;
}
