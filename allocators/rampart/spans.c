#include "spans.h"

#include "tags.h"

#include <errno.h>
#include <sys/mman.h>

#define CAPACITY ((size_t)1 << 40) /* a ticket has 40 bits for an offset */
#define MOST_SET_APART 2048
#define KINDS (RP_LARGE_KIND(RP_CHUNK_UNITS) + 1)

/* A chunk that is being handed out in spans of one length, in random order. */
typedef struct {
    size_t offset;
    rp_barrier barrier;
    uint8_t left;
    uint8_t places[RP_CHUNK_UNITS]; /* the first unit of each span that is left */
} supply;

rp_space rp_heap;

static ab_lock lock;
static ab_region addresses, table; /* `addresses` is only a range, and is never mapped as a whole */
static supply supplies[RP_CHUNK_UNITS + 1];
static rp_span *given_back[KINDS];

static size_t own_mappings; /* that rampart has chosen to use where markers might have served */
static bool no_markers, memory_refused;

static size_t chunk_size(void) {
    return (size_t)RP_CHUNK_UNITS << rp_unit_shift();
}

static unsigned units_of(unsigned kind) {
    return kind < RP_CLASSES ? rp_classes[kind].units : kind - RP_CLASSES;
}

/* ---- Choosing how to guard ---- */

/* Whether marked pages count against a limit. A limit on virtual memory reduces the capacity. */
static bool markers_are_charged(void) {
    return memory_refused || ab_addresses_are_charged() || addresses.capacity < CAPACITY;
}

static bool may_choose(void) {
    return ab_options.guards && AB_CHOSEN(guard_method, "auto");
}

/* Each mapping makes fork slower, so a heap normally takes only a few. Where markers are charged it
 * takes up to a quarter of those that the kernel allows. */
static bool prefers_mappings(void) {
    size_t most = ab_max_mappings / 4;
    if (!markers_are_charged() && ab_options.mapped_spans < most) {
        most = ab_options.mapped_spans;
    }
    return may_choose() && own_mappings < most;
}

static void judge_cost_of_guards(void) {
    bool spare_addresses = addresses.capacity == CAPACITY && rp_heap.used < CAPACITY / 8;
    bool free_markers = !no_markers && !markers_are_charged();
    rp_heap.guards_are_cheap = spare_addresses && (prefers_mappings() || free_markers);
}

void rp_spans_init(void) {
    size_t unit = ab_page_size <= 4096    ? (size_t)1 << RP_LEAST_UNIT_SHIFT
                  : ab_page_size <= 16384 ? 64 << 10
                                          : 2 * ab_page_size;
    ab_lock_init(&lock);
    ab_region_open(&addresses, CAPACITY);
    ab_region_open(&table, addresses.capacity / unit * sizeof(rp_span) + ab_page_size);
    rp_heap.base = addresses.base;
    rp_heap.spans = (rp_span *)table.base;
    rp_heap.unit_shift = (unsigned)__builtin_ctzl(unit);
    no_markers = !may_choose();
    judge_cost_of_guards();
    rp_classes_init(unit);
}

/* ---- Chunks ---- */

/* A chunk that the program has put a mapping in, or that would pass a limit, cannot be mapped as a
 * whole. Its spans can still be mapped one by one. */
static bool mark_chunk(char *start) {
    if (no_markers || !ab_map_at(start, chunk_size())) {
        return false;
    }
    no_markers = !rp_tags_allow(start, chunk_size()) || !ab_mark(start, chunk_size());
    if (no_markers) {
        ab_unmap(start, chunk_size());
    }
    return !no_markers;
}

/* Where guards are cheap, a random half of the places stay closed for good. An access that jumps
 * over a guard then faults half of the time. */
static void choose_places(supply *from, unsigned units, rp_entropy *entropy) {
    uint32_t odds = rp_guards_are_cheap() ? 2 : 1;
    unsigned unit = 0;
    while (unit < RP_CHUNK_UNITS) {
        if (unit + units <= RP_CHUNK_UNITS && rp_choose(entropy, odds) == 0) {
            from->places[from->left++] = (uint8_t)unit;
            unit += units;
            continue;
        }
        for (unsigned end = unit + units; unit < end && unit < RP_CHUNK_UNITS; unit++) {
            if (from->barrier == RP_MARKED) {
                rp_span_at(from->offset)[unit].barrier = RP_SKIPPED;
            }
        }
    }
}

/* Without markers, each span needs a guard from the core's budget. Once that has run out, chunks
 * are mapped whole, so that the kernel merges them into one mapping. */
static void guard_within_budget(supply *from) {
    uint8_t guarded = 0;
    while (ab_options.guards && guarded < from->left && ab_guard_reserve()) {
        guarded++;
    }
    if (guarded != 0) {
        from->left = guarded;
    } else if (ab_map_at(addresses.base + from->offset, chunk_size())) {
        rp_tags_allow(addresses.base + from->offset, chunk_size());
        from->barrier = RP_UNGUARDED;
    }
}

static bool add_chunk(supply *from, unsigned units, rp_entropy *entropy) {
    /* A sweep would always find a pointer to the first byte, in rp_heap itself. */
    size_t offset = rp_heap.used == 0 && ab_options.sweep ? chunk_size() : rp_heap.used;
    size_t end = offset + chunk_size();
    if (end > addresses.capacity ||
        !ab_region_grow(&table, (end >> rp_unit_shift()) * sizeof(rp_span))) {
        return false;
    }
    bool by_choice = prefers_mappings();
    bool marked = !by_choice && mark_chunk(addresses.base + offset);
    *from = (supply){.offset = offset, .barrier = marked ? RP_MARKED : RP_UNMAPPED};
    judge_cost_of_guards();
    choose_places(from, units, entropy);
    if (no_markers && !by_choice) {
        guard_within_budget(from);
    } else if (!marked) {
        own_mappings += from->left;
    }
    rp_heap.used = end;
    return true;
}

/* ---- Spans ---- */

static rp_span *carve(unsigned kind, rp_entropy *entropy) {
    supply *from = &supplies[units_of(kind)];
    while (from->left == 0) {
        if (!add_chunk(from, units_of(kind), entropy)) {
            return NULL;
        }
    }
    uint8_t *chosen = &from->places[rp_choose(entropy, from->left)];
    rp_span *span = rp_span_at(from->offset) + *chosen;
    *chosen = from->places[--from->left];
    for (unsigned unit = 1; unit < units_of(kind); unit++) {
        span[unit].back = (uint8_t)unit;
    }
    span->kind = (uint8_t)kind;
    span->barrier = from->barrier;
    return span;
}

rp_span *rp_span_take(unsigned kind, rp_entropy *entropy) {
    ab_lock_acquire(&lock);
    rp_span *span = given_back[kind];
    if (span != NULL) {
        given_back[kind] = TAILQ_NEXT(span, by_kind);
    } else {
        span = carve(kind, entropy);
    }
    ab_lock_release(&lock);
    return span;
}

void rp_span_give(rp_span *span) {
    ab_lock_acquire(&lock);
    TAILQ_NEXT(span, by_kind) = given_back[span->kind];
    given_back[span->kind] = span;
    ab_lock_release(&lock);
}

bool rp_spans_are_exhausted(unsigned kind) {
    ab_lock_acquire(&lock);
    bool exhausted = given_back[kind] == NULL && supplies[units_of(kind)].left == 0 &&
                     rp_heap.used + chunk_size() > addresses.capacity;
    ab_lock_release(&lock);
    return exhausted;
}

bool rp_span_table_lies_at(const void *address) {
    return (uintptr_t)address - (uintptr_t)table.base < table.mapped;
}

void rp_spans_visit(void (*visit)(const rp_span *span, ab_usage *usage), ab_usage *usage) {
    for (size_t offset = 0; rp_in_spans(offset); offset += chunk_size()) {
        ab_lock_acquire(&lock);
        for (const rp_span *span = rp_span_at(offset); span < rp_span_at(offset) + RP_CHUNK_UNITS;
             span++) {
            if (span->barrier > RP_SKIPPED) {
                visit(span, usage);
            }
        }
        ab_lock_release(&lock);
    }
}

/* ---- Giving up marked pages ---- */

/* Cutting a hole in a mapping fails when the process has as many mappings as the kernel allows. */
static bool cut_hole(char *start, size_t size) {
    int kept_errno = errno;
    bool cut = munmap(start, size) == 0;
    errno = kept_errno;
    return cut;
}

bool rp_span_unmap(rp_span *span, size_t kept) {
    size_t size = (size_t)units_of(span->kind) << rp_unit_shift();
    if (!cut_hole(rp_span_start(span) + kept, size - kept)) {
        return false;
    }
    span->barrier = RP_UNMAPPED;
    return true;
}

bool rp_span_set_apart(rp_span *span, size_t kept) {
    static _Atomic size_t count;
    return span->barrier == RP_UNMAPPED ||
           (span->barrier == RP_MARKED && count++ < MOST_SET_APART && rp_span_unmap(span, kept));
}

static void unmap_skipped_units(void) {
    static size_t next; /* the units before this one have been dealt with */
    size_t units = rp_heap.used >> rp_unit_shift();
    for (; next < units && prefers_mappings(); next++) {
        size_t first = next;
        while (next < units && rp_heap.spans[next].barrier == RP_SKIPPED) {
            next++;
        }
        own_mappings += next != first && cut_hole(rp_span_start(&rp_heap.spans[first]),
                                                  (next - first) << rp_unit_shift());
    }
}

void rp_spans_unmap_unused(void) {
    ab_lock_acquire(&lock);
    memory_refused = true;
    for (unsigned kind = KINDS; kind-- > 0;) {
        for (rp_span *span = given_back[kind]; span != NULL && prefers_mappings();
             span = TAILQ_NEXT(span, by_kind)) {
            if (rp_has_markers(span) && rp_span_unmap(span, 0)) {
                own_mappings += 2; /* one for the hole, and one when the span is opened again */
            }
        }
    }
    unmap_skipped_units();
    judge_cost_of_guards();
    ab_lock_release(&lock);
}
