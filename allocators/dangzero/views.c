#include "views.h"
#include "stats.h"

#include <string.h>

/* A view is opened again if at least this share of its rows could be used. */
#define REUSE_ONE_IN 8

static LIST_HEAD(, view) views, spare_records;

static void *object_in(const view *view, uint32_t row) {
    return space_address(row_page(view, row)) + view->slot[row] * view->object_size;
}

view *views_find(const void *block, uint32_t *row) {
    size_t page = space_page((uintptr_t)block);
    view *view = space_view(page);
    if (view == NULL || !space_is_taken(page) || space_is_invalidated(page)) {
        return NULL;
    }
    *row = (uint32_t)((page - view->first_page) / view->row_pages);
    return object_in(view, *row) == block ? view : NULL;
}

/* The next record to use, which stays spare until `place` succeeds. */
static view *spare_record(void) {
    if (LIST_EMPTY(&spare_records)) {
        view *record = ab_metadata(sizeof(view));
        if (record == NULL) {
            return NULL;
        }
        stats.metadata_bytes += sizeof(view);
        LIST_INSERT_HEAD(&spare_records, record, among_all);
    }
    return LIST_FIRST(&spare_records);
}

static bool place(view *view, size_t alignment) {
    size_t pages = view->rows * view->row_pages;
    view->first_page = space_find(pages, alignment);
    view->spoiled = false;
    if (view->first_page == 0 || !backend_map_view(view)) {
        return false;
    }
    if (!space_assign(view->first_page, pages, view)) {
        backend_unmap_view(view);
        return false;
    }
    LIST_REMOVE(view, among_all);
    LIST_INSERT_HEAD(&views, view, among_all);
    return true;
}

static view *open_view(size_class *class, view_kind kind) {
    view *view = backend_has_room() ? spare_record() : NULL;
    chunk *chunk = NULL;
    if (view == NULL || (class->slots != 0 && (chunk = chunk_hold(class)) == NULL)) {
        return NULL;
    }
    view->class = class;
    view->chunk = chunk;
    view->kind = kind;
    view->object_size = class->size;
    view->row_pages = class->row_pages;
    view->rows = chunk != NULL ? chunk->rows : class_next_rows(class);
    if (!place(view, ab_page_size)) {
        if (chunk != NULL) {
            chunk_let_go(chunk);
        }
        return NULL;
    }
    class->views_opened++;
    return view;
}

static void unlist(view *view) {
    if (view->listed) {
        LIST_REMOVE(view, among_reusable);
        view->listed = false;
    }
}

/* The kernel frees the view's page tables, and only the space's bits remember its objects. */
AB_SLOW static void close_view(view *view) {
    backend_unmap_view(view);
    space_unassign(view->first_page, view->rows * view->row_pages);
    if (view->chunk != NULL) {
        chunk_let_go(view->chunk);
    }
    unlist(view);
    LIST_REMOVE(view, among_all);
    LIST_INSERT_HEAD(&spare_records, view, among_all);
}

static bool is_finished(const view *view) {
    return view->live == 0 &&
           (view->class == NULL || (ab_options.compress && view != view->class->current));
}

static bool can_use(const view *view, uint32_t row) {
    return !space_is_taken(row_page(view, row)) &&
           (view->chunk == NULL || chunk_has_room(view->chunk, row));
}

static bool is_worth_reusing(const view *view) {
    uint32_t usable = 0;
    for (uint32_t row = 0; row < view->rows; row++) {
        usable += can_use(view, row);
    }
    return usable * REUSE_ONE_IN >= view->rows;
}

static view *reuse_view(size_class *class, view_kind kind) {
    for (view *view; (view = LIST_FIRST(&class->reusable_views)) != NULL;) {
        unlist(view);
        if (view->kind == kind && is_worth_reusing(view) && backend_reopen_view(view)) {
            return view;
        }
    }
    return NULL;
}

/* Opens the next view before closing the last, so that their chunk outlives the change. */
AB_SLOW static bool change_view(size_class *class) {
    view_kind kind;
    if (!backend_choose(&kind)) {
        return false;
    }
    view *last = class->current, *next = reuse_view(class, kind);
    if (next != NULL || (next = open_view(class, kind)) != NULL) {
        next->next_row = 0;
        if (next->chunk != NULL) {
            chunk_populate(next->chunk);
        }
    }
    class->current = next;
    if (last != NULL && is_finished(last)) {
        close_view(last);
    }
    return next != NULL;
}

static bool advance(view *view) {
    if (view == NULL || (view->kind == BY_MAPPING && !backend_can_map_object())) {
        return false;
    }
    while (view->next_row < view->rows && !can_use(view, view->next_row)) {
        view->next_row++;
    }
    return view->next_row < view->rows;
}

static void *occupy(view *view, uint32_t row) {
    view->slot[row] = view->chunk != NULL ? chunk_take_slot(view->chunk, row) : 0;
    view->live++;
    space_take(row_page(view, row), view->row_pages);
    return object_in(view, row);
}

void *views_allocate(size_class *class, bool *fresh) {
    while (!advance(class->current)) {
        if (!change_view(class)) {
            return NULL;
        }
    }
    view *view = class->current;
    *fresh = view->chunk == NULL && view->kind != UNREVOKED;
    return backend_open_row(view, view->next_row) ? occupy(view, view->next_row++) : NULL;
}

AB_SLOW void *views_allocate_alone(size_t pages, size_t alignment) {
    view *view = backend_has_room() ? spare_record() : NULL;
    if (view == NULL) {
        return NULL;
    }
    view->class = NULL;
    view->chunk = NULL;
    view->kind = UNREVOKED; /* closing the view is what revokes it */
    view->object_size = pages << space.page_shift;
    view->row_pages = pages;
    view->rows = 1;
    return place(view, alignment) ? occupy(view, 0) : NULL;
}

void views_release(view *view, uint32_t row, void *block) {
    if (view->chunk != NULL) {
        if (ab_options.zero) {
            memset(block, 0, view->object_size);
        }
        chunk_return_slot(view->chunk, row, view->slot[row]);
    }
    /* Recorded first, so that another thread's fault is understood from the moment it can occur. */
    space_invalidate(row_page(view, row), view->row_pages);
    view->live--;
    bool finished = is_finished(view);
    if (!finished || view->kind == BY_MAPPING) {
        backend_revoke_row(view, row);
    }
    if (finished) {
        close_view(view);
    }
}

/* A current view may now have available rows that still carry markers, so it is opened afresh. */
void views_offer_reclaimed(void) {
    for (view *view = LIST_FIRST(&views); view != NULL; view = LIST_NEXT(view, among_all)) {
        if (view->class != NULL && !view->listed) {
            view->class->current = NULL;
            LIST_INSERT_HEAD(&view->class->reusable_views, view, among_reusable);
            view->listed = true;
        }
    }
    for (view *view = LIST_FIRST(&views), *next; view != NULL; view = next) {
        next = LIST_NEXT(view, among_all);
        if (is_finished(view)) {
            close_view(view);
        }
    }
}

void views_set_inherited(bool inherited) {
    for (view *view = LIST_FIRST(&views); view != NULL; view = LIST_NEXT(view, among_all)) {
        backend_set_inherited(view, inherited);
    }
}

bool views_rebuild(void) {
    for (view *view = LIST_FIRST(&views); view != NULL; view = LIST_NEXT(view, among_all)) {
        if (!backend_rebuild_view(view)) {
            return false;
        }
    }
    return true;
}
