#include "spans.h"

#define HEAP_CAPACITY ((size_t)1 << 40)
/* Free spans are listed by their number of pages. The last list has all the longer ones. */
#define LIST_COUNT 320
/* The heap keeps this many free pages resident, plus a quarter of the number in use. Beyond that it
 * gives pages back to the kernel, but not in pieces so small that the call costs more than it
 * saves.
 */
#define DIRTY_ALLOWANCE (((size_t)16 << 20) / PAGE)
#define LEAST_DISCARD (((size_t)256 << 10) / PAGE)

ab_region heap, span_map;
_Atomic size_t heap_top;
atomic_bool heap_has_gaps;

static ab_lock lock;
static span_list lists[LIST_COUNT], spare;
static uint64_t occupied[LIST_COUNT / 64];
static size_t next_offset; /* where the heap will put the next span that it adds */
static size_t used_pages, block_pages, dirty_pages;

void spans_open_regions(void) {
    ab_region_open(&heap, HEAP_CAPACITY);
    ab_region_open(&span_map, ab_round_up(heap.capacity / PAGE * sizeof(span *), ab_page_size));
}

void spans_init(void) {
    ab_lock_init(&lock);
}

static span *new_record(void) {
    span *record = LIST_FIRST(&spare);
    if (record == NULL) {
        return ab_metadata(sizeof *record);
    }
    LIST_REMOVE(record, link);
    return record;
}

static void drop_record(span *record) {
    LIST_INSERT_HEAD(&spare, record, link);
}

static char *end_of(const span *run) {
    return run->start + run->pages * PAGE;
}

static void map_pages(const span *run, span *to) {
    span **slots = span_slot(run->start);
    for (size_t i = 0; i < run->pages; i++) {
        slots[i] = to;
    }
}

static size_t list_for(size_t pages) {
    return pages < LIST_COUNT ? pages : LIST_COUNT - 1;
}

static void add_free(span *run) {
    size_t list = list_for(run->pages);
    LIST_INSERT_HEAD(&lists[list], run, link);
    occupied[list / 64] |= (uint64_t)1 << list % 64;
    *span_slot(run->start) = *span_slot(end_of(run) - 1) = run;
    dirty_pages += run->dirty_pages;
}

static void remove_free(span *run) {
    size_t list = list_for(run->pages);
    LIST_REMOVE(run, link);
    occupied[list / 64] &= ~((uint64_t)LIST_EMPTY(&lists[list]) << list % 64);
    *span_slot(run->start) = *span_slot(end_of(run) - 1) = NULL;
    dirty_pages -= run->dirty_pages;
}

static span *find_free(size_t pages) {
    size_t least = list_for(pages);
    for (size_t word = least / 64; word < LIST_COUNT / 64; word++) {
        uint64_t bits = occupied[word] & (word == least / 64 ? UINT64_MAX << least % 64 : ~0ULL);
        if (bits != 0) {
            span *run = LIST_FIRST(&lists[word * 64 + (size_t)__builtin_ctzl(bits)]);
            while (run != NULL && run->pages < pages) {
                run = LIST_NEXT(run, link);
            }
            return run;
        }
    }
    return NULL;
}

static char *cut_from(span *run, size_t pages) {
    char *start = run->start;
    remove_free(run);
    run->start += pages * PAGE;
    run->pages -= pages;
    if (run->pages == 0) {
        drop_record(run);
    } else {
        run->dirty_pages = run->dirty_pages < run->pages ? run->dirty_pages : run->pages;
        add_free(run);
    }
    return start;
}

/* The program may have mapped something where the heap meant to grow. The heap then goes on beyond
 * it, and looks twice as far ahead at each try. The pages of the gap belong to no span. */
static bool leap_ahead(size_t size) {
    size_t length = ab_round_up(size, ab_page_size);
    for (size_t leap = ab_page_size; heap.mapped + leap + length <= heap.capacity; leap *= 2) {
        if (ab_map_at(heap.base + heap.mapped + leap, length)) {
            next_offset = heap.mapped + leap;
            heap.mapped = next_offset + length;
            heap_has_gaps = true;
            return true;
        }
    }
    return false;
}

static char *extend_heap(size_t pages) {
    size_t size = pages * PAGE;
    if (!ab_region_grow(&heap, next_offset + size) && !leap_ahead(size)) {
        return NULL;
    }
    char *start = heap.base + next_offset;
    if (!ab_region_grow(&span_map, (next_offset + size) / PAGE * sizeof(span *)) ||
        (ab_options.tracking && !table_cover((uintptr_t)start, size))) {
        return NULL;
    }
    next_offset += size;
    heap_top = next_offset;
    return start;
}

AB_SLOW span *span_take(size_t pages, span_use use, bool *is_zero) {
    if (pages > heap.capacity / PAGE) {
        return NULL;
    }
    ab_lock_acquire(&lock);
    span *taken = new_record();
    if (taken != NULL) {
        span *run = find_free(pages);
        char *start = run != NULL ? cut_from(run, pages) : extend_heap(pages);
        *is_zero = run == NULL;
        if (start != NULL) {
            *taken = (span){.start = start, .pages = (uint32_t)pages, .use = use};
            map_pages(taken, taken);
            used_pages += pages;
            block_pages += use == SPAN_BLOCK ? pages : 0;
        } else {
            drop_record(taken);
            taken = NULL;
        }
    }
    ab_lock_release(&lock);
    return taken;
}

static void absorb(span *run, const char *neighbouring) {
    span *other = in_heap(neighbouring) ? span_at(neighbouring) : NULL;
    if (other != NULL && other->use == SPAN_FREE) {
        remove_free(other);
        run->start = other->start < run->start ? other->start : run->start;
        run->pages += other->pages;
        run->dirty_pages += other->dirty_pages;
        drop_record(other);
    }
}

bool discard_within(const void *start, const void *end) {
    uintptr_t first = ab_round_up((uintptr_t)start, ab_page_size);
    uintptr_t last = (uintptr_t)end & ~(ab_page_size - 1);
    if (first < last) {
        ab_discard((void *)first, last - first);
    }
    return first < last;
}

static bool discard(span *run) {
    run->dirty_pages = 0;
    return discard_within(run->start, end_of(run));
}

AB_SLOW void span_give(span *given) {
    ab_lock_acquire(&lock);
    map_pages(given, NULL);
    used_pages -= given->pages;
    block_pages -= given->use == SPAN_BLOCK ? given->pages : 0;
    given->use = SPAN_FREE;
    given->slot_count = 0;
    given->dirty_pages = given->pages;
    absorb(given, given->start - 1);
    absorb(given, end_of(given));
    if (given->dirty_pages >= LEAST_DISCARD &&
        dirty_pages + given->dirty_pages > DIRTY_ALLOWANCE + used_pages / 4) {
        discard(given);
    }
    add_free(given);
    ab_lock_release(&lock);
}

bool spans_have_free(size_t pages) {
    ab_lock_acquire(&lock);
    bool found = find_free(pages) != NULL;
    ab_lock_release(&lock);
    return found;
}

bool spans_trim(void) {
    bool released = false;
    ab_lock_acquire(&lock);
    for (size_t list = 0; list < LIST_COUNT; list++) {
        for (span *run = LIST_FIRST(&lists[list]); run != NULL; run = LIST_NEXT(run, link)) {
            released |= run->dirty_pages != 0 && discard(run);
        }
    }
    dirty_pages = 0;
    ab_lock_release(&lock);
    return released;
}

void spans_usage(ab_usage *usage) {
    ab_lock_acquire(&lock);
    usage->used_bytes += block_pages * PAGE;
    usage->free_bytes += dirty_pages * PAGE;
    ab_lock_release(&lock);
}
