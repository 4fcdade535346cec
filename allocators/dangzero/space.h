/* The alias space, and the state of each of its pages: available, in use or invalidated.
 *
 * Records name pages by number and never by address, so that the reclaimer does not take a record
 * for a dangling pointer. For the same reason the first group of pages, to which `space.base`
 * points, is never used. */
#ifndef DANGZERO_SPACE_H
#define DANGZERO_SPACE_H

#include "allocbench.h"

#define GROUP_PAGES 64

struct view;

/* One bit of each bitmap describes a page. Once a page's view has been closed, this record is all
 * that the page costs, which comes to half a byte. */
typedef struct {
    uint64_t taken; /* The page is in use or invalidated. */
    uint64_t invalidated;
    uint64_t last; /* The page is the last of an invalidated object. */
    struct view *view;
} page_group;

extern struct space {
    char *base;
    unsigned page_shift;
    size_t capacity;       /* in pages */
    _Atomic size_t extent; /* No page from this one on has ever been used. */
    page_group *groups;
    uint64_t *marks;
    size_t cursor;            /* the page at which the search for a new view starts */
    size_t newly_invalidated; /* pages, since the reclaimer last ran */
} space;

static inline char *space_address(size_t page) {
    return space.base + (page << space.page_shift);
}

/* For an address outside the space, the result is at least `space.extent`. */
static inline size_t space_page(uintptr_t address) {
    return (address - (uintptr_t)space.base) >> space.page_shift;
}

static inline bool space_is_taken(size_t page) {
    return space.groups[page / GROUP_PAGES].taken >> page % GROUP_PAGES & 1;
}

static inline bool space_is_invalidated(size_t page) {
    return page < atomic_load_explicit(&space.extent, memory_order_acquire) &&
           space.groups[page / GROUP_PAGES].invalidated >> page % GROUP_PAGES & 1;
}

static inline bool space_is_available(size_t page) {
    return !space_is_taken(page);
}

static inline bool space_is_in_use(size_t page) {
    return space_is_taken(page) && !space_is_invalidated(page);
}

static inline struct view *space_view(size_t page) {
    return page < space.extent ? space.groups[page / GROUP_PAGES].view : NULL;
}

void space_init(void);

/* Finds `pages` available pages in groups that belong to no view, at or after the page `from`. It
 * returns the first of them, or 0 if there are none. */
size_t space_find(size_t from, size_t pages, size_t alignment);
/* Makes room for the records of all pages before `end`. It fails if there is no memory for them. */
bool space_prepare(size_t end);
/* Gives a view the pages that were found and prepared for it. */
void space_assign(size_t first, size_t pages, struct view *view);
void space_unassign(size_t first, size_t pages);

void space_take(size_t first, size_t pages);
void space_invalidate(size_t first, size_t pages);

/* Marks each invalidated page that one of these words points into. */
void space_mark(const uintptr_t *words, size_t count);
/* Makes each invalidated object available unless one of its pages is marked. */
void space_sweep(void);
void space_clear_marks(void);

#endif
