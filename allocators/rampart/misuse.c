#include "misuse.h"

#include "huge.h"
#include "large.h"
#include "slots.h"
#include "tags.h"

#include <stdlib.h>

#define MOST_LOGGED 100

AB_COUNTER(misuses_logged);

void rp_misuse_init(void) {
    ab_stacks_enable();
    if (ab_options.sample != 0 || ab_options.report_faults) {
        ab_catch_faults();
    }
}

/* ---- Finding the block that a report is about ---- */

static void describe_extent(ab_misuse *misuse, const rp_extent *extent) {
    size_t size = extent->size;
    misuse->block = extent->block;
    misuse->freed = size == AB_NOT_A_BLOCK;
    misuse->size = misuse->freed ? extent->freed_size : size;
}

/* A freed slot has forgotten its block's size, so the report gives the most that it could hold. */
static void describe_slot(ab_misuse *misuse, const rp_span *slab) {
    const char *start = rp_span_start(slab), *address = rp_untagged(misuse->address);
    size_t index = address > start ? (size_t)(address - start) / slab->stride : 0;
    index = index < slab->slots ? index : slab->slots - 1U;
    uint16_t state = AB_LOAD(&slab->states[index]);
    if (state != RP_NEVER_USED) {
        misuse->block = start + index * slab->stride;
        misuse->freed = misuse->size_is_limit = state < RP_LIVE;
        misuse->size = rp_size_in(misuse->freed ? RP_LIVE : state, slab->stride);
    }
}

/* An address in the half page before a span is taken for an underflow of that span. */
static const rp_span *span_near(const char *address) {
    const rp_span *span = rp_span_holding(address + ab_page_size / 2);
    return span != NULL ? span : rp_span_holding(address);
}

void ab_plugin_describe(ab_misuse *misuse) {
    const char *address = rp_untagged(misuse->address);
    const rp_span *span = span_near(address);
    const rp_extent *huge = rp_huge_extent_holding(address + ab_page_size / 2);
    if (span != NULL && span->slots != 0) {
        describe_slot(misuse, span);
    } else if (span != NULL && span->kind >= RP_CLASSES) {
        describe_extent(misuse, &span->extent);
    } else if (huge != NULL) {
        describe_extent(misuse, huge);
    }
}

const char *ab_plugin_classify_fault(const void *address) {
    ab_misuse found = {.address = address};
    ab_plugin_describe(&found);
    const rp_span *span = span_near(address);
    const char *start = span != NULL ? rp_span_start(span) : found.block;
    if (start == NULL) {
        return rp_in_spans(rp_offset_of(address)) ? AB_HEAP_OVERFLOW : NULL;
    }
    if ((const char *)address < start) {
        return RP_HEAP_UNDERFLOW;
    }
    if ((uintptr_t)address - (uintptr_t)found.block >= found.size) {
        return AB_HEAP_OVERFLOW;
    }
    /* A live block faults only where the program has protected it. */
    return found.freed ? AB_USE_AFTER_FREE : NULL;
}

void ab_plugin_explain(const void *address) {
    const rp_span *span = span_near(address);
    if (span != NULL && span->kind >= RP_CLASSES) {
        rp_large_print_history(span);
    }
}

/* ---- Reporting ---- */

static void report(ab_misuse misuse, bool contained) {
    bool carry_on = contained && AB_CHOSEN(on_misuse, "log");
    if (!carry_on || atomic_fetch_add(&misuses_logged.value, 1) < MOST_LOGGED) {
        ab_write_report(misuse);
    } else {
        AB_NOTE_ONCE("after 100 reports, only a misuse that ends the program is written");
    }
    if (!carry_on) {
        abort();
    }
}

AB_SLOW void rp_report_bad_free(const void *block, bool already_freed) {
    const char *kind = already_freed ? AB_DOUBLE_FREE : AB_INVALID_FREE;
    if (ab_options.free_checks) {
        report((ab_misuse){.kind = kind, .address = block, .by_culprit = true}, true);
    }
}

AB_SLOW void rp_report_mismatch(const char *kind, const void *block, size_t size) {
    ab_misuse misuse = {.kind = kind, .address = block, .block = block, .size = size};
    misuse.by_culprit = true;
    report(misuse, true);
}

AB_SLOW void rp_report_copy(const char *address, bool is_write) {
    ab_misuse misuse = {.address = address, .by_culprit = true};
    ab_plugin_describe(&misuse);
    misuse.kind = misuse.freed                                                   ? AB_USE_AFTER_FREE
                  : !is_write                                                    ? "heap overread"
                  : misuse.block != NULL && address < (const char *)misuse.block ? RP_HEAP_UNDERFLOW
                                                                                 : AB_HEAP_OVERFLOW;
    report(misuse, !is_write);
}

AB_SLOW void rp_report_written(char *block, size_t stride) {
    size_t room = stride - RP_FENCE;
    ab_misuse misuse = {.kind = AB_WRITE_AFTER_FREE, .address = block};
    misuse.damage = rp_first_nonzero(block, room);
    report(misuse, true);
    ab_unchecked.fill(block, 0, room);
}

static ab_misuse stray_write(const char *block, size_t size, const char *damage) {
    const char *kind = damage < block ? RP_HEAP_UNDERFLOW : AB_HEAP_OVERFLOW;
    return (ab_misuse){
        .kind = kind, .address = block, .block = block, .size = size, .damage = damage};
}

AB_SLOW void rp_report_stray_write(const char *block, size_t size, const char *damage) {
    report(stray_write(block, size, damage), true);
}

/* A fence lies between two slots, and either may be to blame. A write that began at one of its ends
 * and did not reach the other has harmed neither. */
static void inspect_fence(const rp_span *slab, char *next, char *block, size_t size) {
    rp_word *fence = (rp_word *)(next - RP_FENCE);
    uint64_t damage = *fence ^ rp_canary(slab->secret, next);
    if (damage == 0) {
        return;
    }
    bool from_below = (uint8_t)damage != 0, from_above = damage >> 56 != 0;
    const char *first = (char *)fence + __builtin_ctzl(damage) / 8, *culprit = block;
    if (from_below != from_above && (from_below || rp_locate(next).is_slot)) {
        culprit = from_below ? next - slab->stride : next;
    }
    ab_misuse misuse = stray_write(culprit, size, first);
    misuse.block = culprit == block ? block : NULL; /* the core then asks for its description */
    report(misuse, !from_below || !from_above);
    *fence = rp_canary(slab->secret, next);
}

AB_SLOW void rp_report_damage(const rp_span *slab, char *block, size_t size) {
    char *next = block + slab->stride;
    rp_canary_place place = rp_place_canary(block, size, slab->stride);
    uint64_t damage = (*place.word ^ rp_canary(slab->secret, block)) & place.mask;
    if (block != rp_span_start(slab)) {
        inspect_fence(slab, block, block, size);
    }
    if (damage == 0) {
        inspect_fence(slab, next, block, size);
        return;
    }
    rp_word *fence = (rp_word *)(next - RP_FENCE);
    bool contained = (*fence ^ rp_canary(slab->secret, next)) >> 56 == 0;
    report(stray_write(block, size, (char *)place.word + __builtin_ctzl(damage) / 8), contained);
    char *after_canary = (char *)(place.word + 1);
    ab_unchecked.fill(after_canary, 0, (size_t)((char *)fence - after_canary));
    *place.word ^= damage;
    *fence = rp_canary(slab->secret, next);
}
