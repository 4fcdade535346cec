/* A view is a range of the alias space that mirrors one chunk, row for row.
 *
 * Each row of a view is the alias of a single object in the same row of the chunk, so a chunk whose
 * rows have n slots is seen through up to n views. A view with no chunk has private pages instead.
 * An object that is too large for any class has a view of one row to itself. */
#ifndef DANGZERO_VIEW_H
#define DANGZERO_VIEW_H

#include "heap.h"
#include "space.h"

typedef enum {
    BY_MARKER,  /* The view is one mapping, and a guard marker revokes a row. */
    BY_MAPPING, /* Each live row is a mapping, and munmap revokes it. */
    UNREVOKED,  /* The view is one mapping, and its rows stay accessible until it is closed. */
} view_kind;

#define ROW_SET_WORDS (MOST_ROWS / 64)

typedef struct {
    uint64_t words[ROW_SET_WORDS];
} row_set;

typedef struct view {
    size_t first_page;
    size_t row_pages;
    size_t object_size;
    size_class *class;
    chunk *chunk;
    view_kind kind;
    uint32_t rows;
    uint32_t next_row; /* where the search for a row to hand out goes on */
    uint32_t live;     /* objects that hold a slot, including those that wait for a batch */
    uint32_t waiting;  /* freed objects that wait for the next batch */
    uint32_t revoking; /* threads that are revoking a row without holding the lock */
    uint32_t splits;   /* mappings that mprotect has added by cutting the view up */
    bool listed;       /* among its class's reusable views */
    bool recycled;     /* listed with its page table filled in, and not yet used */
    bool marked;       /* some row may carry a guard marker */
    bool spoiled;      /* a freed row could not be revoked, so it may have been written to */
    LIST_ENTRY(view) among_all, among_reusable;
    SLIST_ENTRY(view) among_waiting;
    row_set waiting_rows, protected_rows;
    uint16_t slot[MOST_ROWS]; /* the slot of each row's object */
} view;

static inline size_t row_page(const view *view, uint32_t row) {
    return view->first_page + row * view->row_pages;
}

static inline char *row_address(const view *view, uint32_t row) {
    return space_address(row_page(view, row));
}

static inline size_t row_bytes(const view *view, uint32_t rows) {
    return rows * view->row_pages << space.page_shift;
}

static inline char *object_in(const view *view, uint32_t row) {
    return row_address(view, row) + view->slot[row] * view->object_size;
}

/* The same object as the allocator sees it, at the chunk's own address. */
static inline char *canonical_object_in(const view *view, uint32_t row) {
    return view->chunk->memory.canonical + (object_in(view, row) - row_address(view, 0));
}

static inline bool row_set_has(const row_set *set, uint32_t row) {
    return set->words[row / 64] >> row % 64 & 1;
}

static inline void row_set_add(row_set *set, uint32_t row) {
    set->words[row / 64] |= (uint64_t)1 << row % 64;
}

static inline void row_set_remove(row_set *set, uint32_t row) {
    set->words[row / 64] &= ~((uint64_t)1 << row % 64);
}

/* The first row of the set at or after `row`, or MOST_ROWS if there is none. */
static inline uint32_t row_set_next(const row_set *set, uint32_t row) {
    for (; row < MOST_ROWS; row = (row | 63) + 1) {
        uint64_t ahead = set->words[row / 64] >> row % 64;
        if (ahead != 0) {
            return row + (uint32_t)__builtin_ctzl(ahead);
        }
    }
    return MOST_ROWS;
}

/* Moves `row` to the next run of rows whose pages are in the given state. It returns the length of
 * the run, or 0 if there is none. */
static inline uint32_t next_run(const view *view, uint32_t *row, bool (*state)(size_t page)) {
    while (*row < view->rows && !state(row_page(view, *row))) {
        ++*row;
    }
    uint32_t end = *row;
    while (end < view->rows && state(row_page(view, end))) {
        end++;
    }
    return end - *row;
}

#endif
