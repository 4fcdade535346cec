#include "big.h"

#include "small.h"
#include "toolkit/unchecked.h"

#define LARGEST_SPAN ((size_t)1 << 20)

typedef union wide_entry {
    union wide_entry *next_spare;
    unsigned char bytes[sizeof(uint64_t) + sizeof(extent)];
} wide_entry;

static ab_lock lock;
static wide_entry *spare;

void big_init(void) {
    ab_lock_init(&lock);
}

static size_t whole_pages(size_t size) {
    return ab_round_up(size + (size == 0), PAGE);
}

static unsigned char *new_entry(void) {
    ab_lock_acquire(&lock);
    wide_entry *entry = spare;
    if (entry != NULL) {
        spare = entry->next_spare;
    }
    ab_lock_release(&lock);
    return entry != NULL ? entry->bytes : ab_metadata(sizeof *entry);
}

static void drop_entry(unsigned char *bytes) {
    if (ab_options.dynamic && load_value(bytes) != 0) {
        node_release((void *)load_value(bytes));
    }
    wide_entry *entry = (wide_entry *)bytes;
    ab_lock_acquire(&lock);
    entry->next_spare = spare;
    spare = entry;
    ab_lock_release(&lock);
}

/* `length` is that of the block's pages, which may have room for it to grow. */
static bool track(const void *block, size_t size, size_t length) {
    uintptr_t start = (uintptr_t)block;
    if (!ab_options.tracking) {
        return true;
    }
    unsigned char *entry = table_cover(start, length) ? new_entry() : NULL;
    if (entry == NULL) {
        return false;
    }
    void *node = ab_options.dynamic ? node_allocate() : NULL;
    store_wide(entry, (uintptr_t)node, (extent){start, size, METALLOC_HEAP});
    if (ab_options.dynamic && node == NULL) {
        drop_entry(entry);
        return false;
    }
    table_share(start, length, entry);
    return true;
}

/* Returns a live block's entry, or NULL if the block is not tracked. */
static unsigned char *entry_of(const void *block) {
    uint64_t page = page_at((uintptr_t)block);
    return page != 0 ? metalloc_entry_in(page, (uintptr_t)block) : NULL;
}

/* `run` is the span of the block, or NULL if the block is a mapping. */
static void untrack(const void *block, const span *run) {
    uintptr_t start = (uintptr_t)block;
    /* The exchange gives the entry to just one of two threads that free the block at once. */
    uint64_t page =
        page_at(start) != 0 ? __atomic_exchange_n(table_slot(start), 0, __ATOMIC_ACQ_REL) : 0;
    if (page != 0) {
        unsigned char *entry = metalloc_entry_in(page, start);
        table_clear(start, run != NULL ? run->pages * PAGE : whole_pages(load_extent(entry).size));
        drop_entry(entry);
    }
}

static void *allocate_span(size_t size, size_t room, bool zeroed) {
    bool is_zero;
    span *run = span_take(whole_pages(room) / PAGE, SPAN_BLOCK, &is_zero);
    if (run == NULL) {
        return NULL;
    }
    if (!track(run->start, size, run->pages * PAGE)) {
        span_give(run);
        return NULL;
    }
    run->block_size = size;
    return zeroed && !is_zero ? ab_unchecked.fill(run->start, 0, size) : run->start;
}

static void *allocate_mapping(size_t size, size_t alignment) {
    void *block = ab_large_allocate(size, alignment, AB_LARGE_AT_START);
    if (block != NULL && !track(block, size, whole_pages(size))) {
        ab_large_release(block);
        return NULL;
    }
    return block;
}

AB_SLOW void *big_allocate(size_t size, size_t alignment, bool zeroed) {
    if (alignment > PAGE) {
        return allocate_mapping(size, alignment);
    }
    if (size <= LARGEST_SPAN) {
        return allocate_span(size, size, zeroed);
    }
    void *block = allocate_mapping(size, alignment);
    /* Under a limit on address space, free spans may be all that is left. The heap must not grow
     * for this, since it would be granted sizes that the kernel has just refused. */
    return block != NULL || !spans_have_free(whole_pages(size) / PAGE)
               ? block
               : allocate_span(size, size, zeroed);
}

/* A mapping needs no room, because the kernel can extend or move it without copying. */
AB_SLOW void *big_allocate_growing(size_t size, size_t room) {
    void *block = size <= LARGEST_SPAN
                      ? allocate_span(size, room < LARGEST_SPAN ? room : LARGEST_SPAN, false)
                      : NULL;
    return block != NULL ? block : big_allocate(size, AB_MIN_ALIGNMENT, false);
}

/* Where addresses are short, the kernel may have put one of our own mappings in a gap of the heap.
 */
static bool is_outside_spans(const void *block) {
    return !in_heap(block) || (heap_has_gaps && span_at(block) == NULL &&
                               ab_large_usable_size(block) != AB_NOT_A_BLOCK);
}

AB_SLOW void big_release(void *block) {
    if (is_outside_spans(block)) {
        if (ab_options.tracking && ab_large_usable_size(block) != AB_NOT_A_BLOCK) {
            untrack(block, NULL);
        }
        ab_large_release(block);
        return;
    }
    span *run = span_at(block);
    if (run == NULL || run->use == SPAN_FREE) {
        /* Free pages have all been in use, but no longer say where their blocks started. */
        ab_report_bad_free(block, (uintptr_t)block % AB_MIN_ALIGNMENT == 0);
    } else if (run->start != block) {
        ab_report_bad_free(block, false);
    } else if (atomic_exchange(&run->block_size, AB_NOT_A_BLOCK) == AB_NOT_A_BLOCK) {
        ab_report_bad_free(block, true);
    } else {
        untrack(block, run);
        span_give(run);
    }
}

AB_SLOW size_t big_size(const void *block) {
    if (!is_outside_spans(block)) {
        const span *run = span_at(block);
        bool live = run != NULL && run->use == SPAN_BLOCK && run->start == block;
        return live ? run->block_size : AB_NOT_A_BLOCK;
    }
    size_t size = ab_large_usable_size(block);
    unsigned char *entry = size != AB_NOT_A_BLOCK ? entry_of(block) : NULL;
    return entry != NULL ? load_extent(entry).size : size;
}

/* Changes only the words of the table that have to change, so growing in steps stays linear. */
static void *remap_tracked(void *block, size_t size, unsigned char *entry) {
    extent old = load_extent(entry);
    if (whole_pages(size) == whole_pages(old.size)) {
        store_extent(entry, (extent){old.start, size, METALLOC_HEAP});
        return block;
    }
    /* The pages that the kernel takes away may get a new owner at once, and the old bounds must not
     * apply to that owner. */
    store_extent(entry, (extent){old.start, old.size, METALLOC_UNTRACKED});
    void *resized = ab_large_resize(block, size);
    if (resized == NULL) {
        store_extent(entry, old);
        return NULL;
    }
    uintptr_t start = (uintptr_t)resized;
    size_t before = whole_pages(old.size), after = whole_pages(size);
    bool covered = table_cover(start, after);
    size_t kept = resized != block || !covered ? 0 : before < after ? before : after;
    table_withdraw(old.start + kept, before - kept, entry, 1);
    if (covered) {
        store_extent(entry, (extent){start, size, METALLOC_HEAP});
        table_share(start + kept, after - kept, entry);
    } else {
        drop_entry(entry);
        ab_note("no memory for the meta-page table, so a block that realloc moved is not tracked");
    }
    return resized;
}

AB_SLOW void *big_resize(void *block, size_t size) {
    unsigned char *entry = entry_of(block);
    if (is_outside_spans(block)) {
        if (size <= LARGEST_SPAN) {
            return NULL;
        }
        return entry != NULL ? remap_tracked(block, size, entry) : ab_large_resize(block, size);
    }
    span *run = span_at(block);
    if (size > run->pages * PAGE || size <= run->pages * PAGE / 2 || size <= LARGEST_SMALL) {
        return NULL;
    }
    run->block_size = size;
    if (entry != NULL) {
        store_extent(entry, (extent){(uintptr_t)block, size, METALLOC_HEAP});
    }
    return block;
}
