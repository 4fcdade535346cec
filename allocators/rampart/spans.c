#include "spans.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#define CAPACITY ((size_t)1 << 40) /* a ticket has 40 bits for an offset */

/* How a span's closed pages are kept inaccessible. */
enum { UNGUARDED, BY_MARKERS, BY_PROTECTION };

/* A chunk that is being handed out in spans of one length, in random order. */
typedef struct {
    size_t offset;
    bool marked;
    uint8_t left;
    uint8_t unused[RP_CHUNK_UNITS];
} supply;

rp_space rp_heap;

static ab_lock lock;
static ab_region memory, table;
static size_t marked_end;
static supply supplies[RP_CHUNK_UNITS + 1];
static rp_span *given_back[RP_LARGE_KIND(RP_CHUNK_UNITS) + 1];

static bool markers_work(void) {
    void *page = ab_map(ab_page_size);
    bool working = page != NULL && ab_mark(page, ab_page_size);
    ab_unmap(page, page != NULL ? ab_page_size : 0);
    return working;
}

void rp_spans_init(void) {
    size_t unit = ab_page_size <= 4096 ? 32 << 10 : ab_page_size <= 16384 ? 64 << 10 : 0;
    unit = unit != 0 ? unit : 2 * ab_page_size;
    ab_lock_init(&lock);
    ab_region_open(&memory, CAPACITY);
    ab_region_open(&table, memory.capacity / unit * sizeof(rp_span) + ab_page_size);
    rp_heap.base = memory.base;
    rp_heap.spans = (rp_span *)table.base;
    rp_heap.unit_shift = (unsigned)__builtin_ctzl(unit);
    rp_heap.unit_mask = unit - 1;
    if (ab_options.guards && memory.capacity == CAPACITY && markers_work()) {
        rp_heap.plenty = CAPACITY / 8;
    }
    rp_classes_init(unit);
}

static bool add_chunk(supply *from, unsigned units, rp_entropy *entropy) {
    size_t start = rp_heap.used, end = start + ((size_t)RP_CHUNK_UNITS << rp_heap.unit_shift);
    if (!ab_region_grow(&table, (end >> rp_heap.unit_shift) * sizeof(rp_span)) ||
        !ab_region_grow(&memory, end)) {
        return false;
    }
    /* The region maps ahead, and that part is closed too. */
    size_t first = marked_end > start ? marked_end : start;
    if (ab_options.guards && first < end && ab_mark(memory.base + first, memory.mapped - first)) {
        marked_end = memory.mapped;
    }
    *from = (supply){.offset = start, .marked = marked_end > start};
    /* A random half of the places stay closed for good. */
    uint32_t odds = from->marked && rp_guards_are_cheap() ? 2 : 1;
    for (unsigned unit = 0; unit + units <= RP_CHUNK_UNITS; unit += units) {
        if (rp_choose(entropy, odds) == 0) {
            from->unused[from->left++] = (uint8_t)unit;
        }
    }
    rp_heap.used = end;
    return true;
}

static uint8_t raise_barrier(char *start, size_t size) {
    /* The page before a span is the last of some unit, which is never opened. */
    size_t before = start != memory.base ? ab_page_size : 0;
    return ab_options.guards && ab_guard(start - before, before + size) ? BY_PROTECTION : UNGUARDED;
}

static rp_span *carve(unsigned kind, unsigned units, rp_entropy *entropy) {
    supply *from = &supplies[units];
    while (from->left == 0) {
        if (!add_chunk(from, units, entropy)) {
            return NULL;
        }
    }
    uint8_t *chosen = &from->unused[rp_choose(entropy, from->left)];
    rp_span *span = rp_span_at(from->offset) + *chosen;
    *chosen = from->unused[--from->left];
    span->kind = (uint8_t)kind;
    span->barrier = from->marked
                        ? BY_MARKERS
                        : raise_barrier(rp_span_start(span), (size_t)units << rp_heap.unit_shift);
    return span;
}

rp_span *rp_span_take(unsigned kind, unsigned units, rp_entropy *entropy) {
    ab_lock_acquire(&lock);
    rp_span *span = given_back[kind];
    if (span != NULL) {
        given_back[kind] = TAILQ_NEXT(span, by_kind);
    } else {
        span = carve(kind, units, entropy);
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

/* Locked memory can be neither marked nor discarded. */
static void discard(char *start, size_t size) {
    if (madvise(start, size, MADV_DONTNEED) != 0) {
        memset(start, 0, size);
    }
}

/* Whether every closed page is sure to have stayed zero. */
static _Atomic bool always_sealed = true;

bool rp_pages_open(const rp_span *span, char *start, size_t size) {
    if (size == 0) { /* an empty block; emulators refuse an empty range */
        return true;
    }
    int kept_errno = errno;
    bool opened = true;
    if (span->barrier == BY_MARKERS) {
        opened = ab_unmark(start, size);
    } else if (span->barrier == BY_PROTECTION) {
        ab_unmark(start, size); /* ab_guard may have found markers working again */
        opened = mprotect(start, size, PROT_READ | PROT_WRITE) == 0;
    }
    if (opened && (span->barrier == UNGUARDED || !always_sealed)) {
        discard(start, size);
    }
    errno = kept_errno;
    return opened;
}

void rp_pages_close(const rp_span *span, char *start, size_t size) {
    if (size == 0) {
        return;
    }
    int kept_errno = errno;
    if (span->barrier != BY_MARKERS || !ab_mark(start, size)) {
        discard(start, size);
        /* These pages join the closed ones beside them, so this adds no mapping. */
        if (span->barrier != BY_PROTECTION || mprotect(start, size, PROT_NONE) != 0) {
            always_sealed = always_sealed && span->barrier == UNGUARDED;
        }
    }
    errno = kept_errno;
}
