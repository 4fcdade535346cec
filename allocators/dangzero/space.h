/* The alias space, and the state of each of its pages: available, in use or invalidated.
 *
 * Pages are named by number, never by address, so that no record looks like a dangling pointer.
 * For the same reason the first group of pages, where `space.base` points, is never used. */
#ifndef DANGZERO_SPACE_H
#define DANGZERO_SPACE_H

#include "allocbench.h"

#define GROUP_PAGES 64

struct view;

/* All that remains of a page once its view has gone: half a byte. */
typedef struct {
    uint64_t taken; /* in use or invalidated */
    uint64_t invalidated;
    uint64_t last; /* ends an invalidated object */
    struct view *view;
} page_group;

extern struct space {
    char *base;
    unsigned page_shift;
    size_t capacity;       /* in pages */
    _Atomic size_t extent; /* no page from here on has been used */
    page_group *groups;
    uint64_t *marks;
    size_t newly_invalidated; /* pages, since the reclaimer last ran */
} space;

static inline char *space_address(size_t page) {
    return space.base + (page << space.page_shift);
}

/* At least `space.extent` for an address outside the space. */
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

static inline struct view *space_view(size_t page) {
    return page < space.extent ? space.groups[page / GROUP_PAGES].view : NULL;
}

void space_init(void);

/* The first of `pages` available pages in groups that no view has, or 0. */
size_t space_find(size_t pages, size_t alignment);
/* Gives such pages to a view. False if there is no memory to record it. */
bool space_assign(size_t first, size_t pages, struct view *view);
void space_unassign(size_t first, size_t pages);

void space_take(size_t first, size_t pages);
void space_invalidate(size_t first, size_t pages);

/* Marks each invalidated page that one of these words points into. */
void space_mark(const uintptr_t *words, size_t count);
/* Makes each invalidated object available unless one of its pages is marked. */
void space_sweep(void);
void space_clear_marks(void);

#endif
