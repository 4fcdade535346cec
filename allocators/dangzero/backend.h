/* Views, and the two ways in which the kernel is made to show and revoke their rows.
 *
 * A view is a range of the alias space that mirrors one chunk, row for row. Each of its rows is the
 * alias of a single object in the chunk's row, so a row of n slots is seen through up to n views.
 * A view of a class with private pages has no chunk, and an object with no class is a view of one
 * row. */
#ifndef DANGZERO_BACKEND_H
#define DANGZERO_BACKEND_H

#include "heap.h"
#include "space.h"

typedef enum {
    BY_MARKER,  /* mapped whole, and a row is revoked by a guard marker */
    BY_MAPPING, /* each live row is a mapping */
    UNREVOKED,  /* mapped whole, and left so */
} view_kind;

typedef struct view {
    size_t first_page;
    size_t row_pages;
    size_t object_size;
    size_class *class;
    chunk *chunk;
    LIST_ENTRY(view) among_all, among_reusable;
    view_kind kind;
    bool listed;  /* among the reusable */
    bool spoiled; /* a marker was refused, so its rows cannot be opened again */
    uint32_t rows;
    uint32_t next_row;
    uint32_t live;
    uint16_t slot[MOST_ROWS]; /* of each live row's object */
} view;

static inline size_t row_page(const view *view, uint32_t row) {
    return view->first_page + row * view->row_pages;
}

void backend_init(void);

/* What a new view should be. False if it is to be refused. */
bool backend_choose(view_kind *kind);
bool backend_can_map_object(void);
/* Whether a view and a chunk can be added. If not, says so once. */
bool backend_has_room(void);
bool backend_is_crowded(void);

bool backend_map_view(const view *view);
void backend_unmap_view(const view *view);
/* Makes every available row of a mapped view usable again. */
bool backend_reopen_view(const view *view);
bool backend_open_row(const view *view, uint32_t row);
void backend_revoke_row(view *view, uint32_t row);

/* Whether the child of a fork gets this view's mappings of shared memory. */
void backend_set_inherited(const view *view, bool inherited);
/* Points a view at its chunk's new memory, with the same rows revoked. */
bool backend_rebuild_view(view *view);

#endif
