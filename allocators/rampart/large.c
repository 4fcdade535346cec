#include "large.h"

#include "holds.h"
#include "marks.h"
#include "pages.h"
#include "spares.h"

#define MAX_SIZE ((size_t)2 << 20) /* this includes the guard page */

AB_COUNTER(paged_allocations);
AB_COUNTER(sampled_allocations);

struct rp_history {
    bool sampled; /* false if the span has since been reused for a block that is not sampled */
    ab_stack allocated, freed;
};

static ab_lock lock;
static rp_span **quarantine; /* a ring of freed spans, oldest first */
static size_t oldest, resting;
static rp_span *newly_held, *held; /* lists of spans, from this epoch and from earlier ones */

void rp_large_init(void) {
    ab_lock_init(&lock);
    quarantine = (rp_span **)ab_metadata((ab_options.large_quarantine + 1) * sizeof(rp_span *));
    if (quarantine == NULL) {
        ab_fail("no memory for the quarantine; raise the limit on virtual memory (ulimit -v)");
    }
}

bool rp_large_fits(size_t size, size_t alignment) {
    return size <= MAX_SIZE - ab_page_size && alignment <= rp_unit_size();
}

/* Returns the longest length of which a chunk holds as many spans as it would of the exact one.
 * Rounding up so wastes no place, and leaves few kinds of span. */
static unsigned units_for(size_t bytes) {
    size_t units = (bytes + ab_page_size + rp_unit_size() - 1) >> rp_unit_shift();
    return (unsigned)(RP_CHUNK_UNITS / (RP_CHUNK_UNITS / units));
}

static rp_span **in_quarantine(size_t age_rank) {
    return &quarantine[(oldest + age_rank) % (ab_options.large_quarantine + 1)];
}

static size_t length_of(const rp_span *span) {
    return (size_t)(span->kind - RP_CLASSES) << rp_unit_shift();
}

static void push(rp_span **list, rp_span *span) {
    TAILQ_NEXT(span, by_kind) = *list;
    *list = span;
}

static rp_span *pop(rp_span **list) {
    rp_span *first = *list;
    *list = TAILQ_NEXT(first, by_kind);
    return first;
}

void rp_large_begin_epoch(void) {
    ab_lock_acquire(&lock);
    while (newly_held != NULL) {
        push(&held, pop(&newly_held));
    }
    ab_lock_release(&lock);
}

void rp_large_judge(bool complete) {
    for (rp_span **link = &held; complete && *link != NULL;) {
        if (rp_is_marked(rp_span_start(*link), length_of(*link))) {
            link = &TAILQ_NEXT(*link, by_kind);
        } else {
            rp_span_give(pop(link));
        }
    }
}

/* Lets go of a span from the older half of the quarantine. */
static void evict(rp_entropy *entropy) {
    rp_span **chosen = in_quarantine(entropy != NULL ? rp_choose(entropy, (resting + 1) / 2) : 0);
    if (ab_options.sweep) {
        push(&newly_held, *chosen);
        rp_held_bytes += length_of(*chosen) / RP_HELD_PAGES_DISCOUNT;
    } else {
        rp_span_give(*chosen);
    }
    *chosen = *in_quarantine(0);
    oldest++;
    resting--;
}

/* When addresses run out, reusing a span early is better than failing with memory to spare. It
 * would not help when memory runs out, because the spans in quarantine hold none. */
static rp_span *open_span(unsigned kind, size_t bytes, rp_entropy *entropy) {
    rp_span *span = rp_span_open(kind, bytes, entropy);
    if (span == NULL) {
        ab_lock_acquire(&lock);
        while (resting > 0 && span == NULL && rp_spans_are_exhausted(kind)) {
            evict(entropy);
            span = rp_span_open(kind, bytes, entropy);
        }
        ab_lock_release(&lock);
    }
    return span;
}

static void start_history(rp_span *span, bool sampled) {
    if (sampled && span->history == NULL) {
        span->history = ab_metadata(sizeof *span->history);
    }
    if (span->history != NULL) {
        *span->history = (struct rp_history){.sampled = sampled};
        if (sampled) {
            ab_stack_capture(&span->history->allocated);
        }
    }
}

static bool is_sampled(const rp_span *span) {
    return span->history != NULL && span->history->sampled;
}

AB_SLOW void *rp_large_allocate(size_t size, size_t room, size_t alignment, bool sampled,
                                rp_entropy *entropy) {
    size_t bytes = ab_round_up(size, ab_page_size);
    rp_span *span =
        open_span(RP_LARGE_KIND(units_for(ab_round_up(room, ab_page_size))), bytes, entropy);
    if (span == NULL) {
        return NULL;
    }
    char *start = rp_span_start(span);
    if (!rp_spares_give_pages(span, start, bytes)) {
        rp_span_give(span);
        return NULL;
    }
    start_history(span, sampled);
    ab_count(sampled ? &sampled_allocations : &paged_allocations, 1);
    /* Half of the sampled blocks touch the guard before them, so that underflows fault too. */
    size_t offset = sampled && rp_choose(entropy, 2) ? 0 : rp_offset_at_end(size, alignment);
    return rp_extent_begin(&span->extent, start + offset, size, rp_random_word(entropy));
}

rp_extent *rp_large_extent(rp_span *span) {
    return span->kind >= RP_CLASSES ? &span->extent : NULL;
}

AB_SLOW void rp_large_release(rp_span *span, void *block, rp_claim claim, rp_entropy *entropy) {
    uint64_t random = span->extent.secret;
    size_t size = rp_extent_end(&span->extent, block, claim);
    if (size == AB_NOT_A_BLOCK) {
        return;
    }
    if (is_sampled(span)) {
        ab_stack_capture(&span->history->freed);
    }
    size_t bytes = rp_bytes_to_hold(block, size);
    if (!rp_spares_take_pages(span, rp_span_start(span), bytes, random)) {
        rp_pages_close(span, bytes, 0);
    }
    ab_lock_acquire(&lock);
    *in_quarantine(resting++) = span;
    if (resting > ab_options.large_quarantine) {
        evict(entropy);
    }
    ab_lock_release(&lock);
}

AB_SLOW static void *resize_pages(rp_span *span, char *block, size_t size) {
    size_t old_size = span->extent.size;
    uint64_t secret = span->extent.secret;
    if (size < old_size && size <= RP_MAX_SLOT_SIZE / 2) {
        return NULL;
    }
    size_t bytes = rp_bytes_to_hold(block, old_size), new_bytes = rp_bytes_to_hold(block, size);
    if (!rp_large_fits(new_bytes, 1) || RP_LARGE_KIND(units_for(new_bytes)) > span->kind ||
        (new_bytes > bytes && rp_pages_open(span, bytes, new_bytes) != RP_OPENED) ||
        rp_extent_suspend(&span->extent, block, size) == AB_NOT_A_BLOCK) {
        return NULL;
    }
    if (new_bytes < bytes) {
        rp_pages_close(span, bytes, new_bytes);
    }
    return rp_extent_begin(&span->extent, block, size, secret);
}

/* A sampled block always moves, because it must go on touching its guard. */
void *rp_large_resize(rp_span *span, char *block, size_t size) {
    if (is_sampled(span)) {
        return NULL;
    }
    return rp_extent_resize_in_page(&span->extent, size) ? block : resize_pages(span, block, size);
}

void rp_large_print_history(const rp_span *span) {
    if (is_sampled(span)) {
        ab_stack_print("allocated by", &span->history->allocated);
        ab_stack_print("freed by", &span->history->freed);
    }
}
