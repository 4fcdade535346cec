#include "views.h"
#include "budget.h"
#include "stats.h"

#include <string.h>

/* A view is opened again only if at least one in this many of its rows could be used. */
#define REUSE_ONE_IN 8

static LIST_HEAD(, view) views, spare_records;

view *views_find(const void *block, uint32_t *row) {
    size_t page = space_page((uintptr_t)block);
    view *view = space_view(page);
    if (view == NULL || !space_is_in_use(page)) {
        return NULL;
    }
    size_t offset = page - view->first_page;
    *row = (uint32_t)(view->row_pages == 1 ? offset : offset / view->row_pages);
    return object_in(view, *row) == block ? view : NULL;
}

/* ---- Opening and closing views ---- */

/* Returns a blank record for the next view. It stays spare until `place` succeeds. */
static view *spare_record(void) {
    if (LIST_EMPTY(&spare_records)) {
        view *record = ab_metadata(sizeof(view));
        if (record == NULL) {
            return NULL;
        }
        stats.metadata_bytes += sizeof(view);
        LIST_INSERT_HEAD(&spare_records, record, among_all);
    }
    view *record = LIST_FIRST(&spare_records);
    record->next_row = 0;
    record->spoiled = false;
    return record;
}

/* Maps a view at the first free addresses from the page `from` on. If the program has mapped some
 * of them, the search leaps twice as far each time, so that even a huge mapping is soon passed. */
static map_result map_from(size_t from, view *view, size_t alignment, const struct view *source) {
    size_t pages = view->rows * view->row_pages;
    for (size_t leap = GROUP_PAGES;; from = view->first_page + leap, leap *= 2) {
        view->first_page = space_find(from, pages, alignment);
        if (view->first_page == 0) {
            return OCCUPIED;
        }
        if (!space_prepare(view->first_page + pages)) {
            return REFUSED;
        }
        map_result result =
            source != NULL ? backend_move_view(source, view) : backend_map_view(view);
        if (result != OCCUPIED) {
            return result;
        }
    }
}

/* Gives a view its addresses. Its pages are new, or else they are moved there from `source`. */
static bool place(view *view, size_t alignment, const struct view *source) {
    map_result result = map_from(space.cursor, view, alignment, source);
    if (result == OCCUPIED) {
        result = map_from(0, view, alignment, source);
    }
    if (result != MAPPED) {
        return false;
    }
    space_assign(view->first_page, view->rows * view->row_pages, view);
    LIST_REMOVE(view, among_all);
    LIST_INSERT_HEAD(&views, view, among_all);
    return true;
}

/* Returns a spare record that describes a view of the class, over the chunk if one is given. */
static view *describe(size_class *class, view_kind kind, chunk *chunk) {
    view *view = spare_record();
    if (view != NULL) {
        view->class = class;
        view->chunk = chunk;
        view->kind = kind;
        view->object_size = class->size;
        view->row_pages = class->row_pages;
        view->rows = chunk != NULL ? chunk->rows : class_next_rows(class);
    }
    return view;
}

static view *open_view(size_class *class, view_kind kind, bool shared) {
    chunk *chunk = NULL;
    if (!budget_has_room() || (shared && (chunk = chunk_hold(class)) == NULL)) {
        return NULL;
    }
    view *view = describe(class, kind, chunk);
    if (view == NULL || !place(view, ab_page_size, NULL)) {
        if (chunk != NULL) {
            chunk_let_go(chunk);
        }
        return NULL;
    }
    class->views_opened++;
    return view;
}

static void list(view *view) {
    LIST_INSERT_HEAD(&view->class->reusable_views, view, among_reusable);
    view->listed = true;
}

static void unlist(view *view) {
    if (view->listed) {
        LIST_REMOVE(view, among_reusable);
        view->listed = false;
        view->class->recycled_rows -= view->recycled ? view->rows : 0;
        view->recycled = false;
    }
}

static void drop_record(view *view) {
    space_unassign(view->first_page, view->rows * view->row_pages);
    unlist(view);
    LIST_REMOVE(view, among_all);
    LIST_INSERT_HEAD(&spare_records, view, among_all);
}

/* The kernel frees the view's page tables, and only the space's bitmaps remember its objects. */
AB_SLOW void views_close(view *view) {
    backend_unmap_view(view);
    if (view->chunk != NULL) {
        chunk_let_go(view->chunk);
    }
    drop_record(view);
}

/* One batch frees no more rows than its size, so a class needs no more than that in reserve. */
bool views_recycle(view *dead) {
    size_class *class = dead->class;
    if (dead->kind != BY_MARKER || dead->marked || dead->splits != 0 ||
        class->recycled_rows >= ab_options.batch || !chunk_is_roomy(dead->chunk)) {
        return false;
    }
    view *view = describe(class, dead->kind, dead->chunk);
    if (view == NULL || !place(view, ab_page_size, dead)) {
        return false;
    }
    drop_record(dead);
    list(view);
    view->recycled = true;
    class->recycled_rows += view->rows;
    stats.recycled_views++;
    return true;
}

bool views_is_finished(const view *view) {
    return view->live == 0 && view->revoking == 0 &&
           (view->class == NULL || (ab_options.compress && view != view->class->current));
}

/* ---- Choosing the view that a class allocates from ---- */

static bool can_use(const view *view, uint32_t row) {
    return space_is_available(row_page(view, row)) &&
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
        bool is_open = view->recycled;
        unlist(view);
        if (view->kind == kind && is_worth_reusing(view) &&
            (is_open || backend_reopen_view(view))) {
            return view;
        }
        if (views_is_finished(view)) {
            views_close(view);
        }
    }
    return NULL;
}

/* In a sandbox that refuses shared memory, a small object gets private pages. That costs memory,
 * but the object is still revoked. The chunks that already exist are used for as long as they can
 * be aliased. */
static view *next_view(size_class *class, view_kind kind) {
    view *next = reuse_view(class, kind);
    if (next == NULL && class->slots != 0) {
        next = open_view(class, kind, true);
    }
    if (next == NULL && (class->slots == 0 || shared_is_refused())) {
        next = open_view(class, kind, false);
    }
    return next;
}

/* The next view is opened before the last one is closed, so that their chunk is not destroyed. */
AB_SLOW static bool change_view(size_class *class) {
    view_kind kind;
    if (!backend_choose(class, &kind)) {
        return false;
    }
    view *last = class->current, *next = next_view(class, kind);
    if (next != NULL) {
        next->next_row = 0;
        if (next->chunk != NULL) {
            chunk_populate(next->chunk);
        }
    }
    class->current = next;
    if (last != NULL && last != next && views_is_finished(last)) {
        views_close(last);
    }
    return next != NULL;
}

/* Moves a view on to its next usable row. It returns false if the class needs another view. */
static bool advance(view *view) {
    if (view == NULL || (view->kind == BY_MAPPING && !budget_objects_below(SIXTHS_FOR_OBJECTS))) {
        return false;
    }
    while (view->next_row < view->rows && !can_use(view, view->next_row)) {
        view->next_row++;
    }
    return view->next_row < view->rows;
}

/* ---- Objects ---- */

static void *occupy(view *view, uint32_t row) {
    view->slot[row] = view->chunk != NULL ? chunk_take_slot(view->chunk, row) : 0;
    view->live++;
    space_take(row_page(view, row), view->row_pages);
    return object_in(view, row);
}

/* Deals with a row of a BY_MAPPING view that could not be mapped, and says whether to try again. */
AB_SLOW static bool pass_over_row(view *view, map_result result) {
    if (result == OCCUPIED) {
        view->next_row++;
        return true;
    }
    if (view->chunk == NULL || !shared_is_refused()) {
        return false;
    }
    size_class *class = view->class;
    class->current = open_view(class, view->kind, false);
    if (views_is_finished(view)) {
        views_close(view);
    }
    return class->current != NULL;
}

void *views_allocate(size_class *class, bool *fresh) {
    for (;;) {
        while (!advance(class->current)) {
            if (!change_view(class)) {
                return NULL;
            }
        }
        view *view = class->current;
        map_result result = backend_open_row(view, view->next_row);
        if (AB_LIKELY(result == MAPPED)) {
            *fresh = view->chunk == NULL && view->kind != UNREVOKED && !view->spoiled;
            stats.unshared_objects += view->chunk == NULL && class->slots != 0;
            return occupy(view, view->next_row++);
        }
        if (!pass_over_row(view, result)) {
            return NULL;
        }
    }
}

static void *place_alone(size_t pages, size_t alignment, const view *source) {
    view *view = budget_has_room() ? spare_record() : NULL;
    if (view == NULL) {
        return NULL;
    }
    view->class = NULL;
    view->chunk = NULL;
    view->kind = UNREVOKED; /* Freeing the object closes the view, and that revokes it. */
    view->object_size = pages << space.page_shift;
    view->row_pages = pages;
    view->rows = 1;
    return place(view, alignment, source) ? occupy(view, 0) : NULL;
}

AB_SLOW void *views_allocate_alone(size_t pages, size_t alignment) {
    return place_alone(pages, alignment, NULL);
}

AB_SLOW void *views_resize_alone(view *view, size_t pages) {
    void *moved = place_alone(pages, ab_page_size, view);
    if (moved != NULL) {
        space_invalidate(view->first_page, view->row_pages);
        view->live = 0;
        drop_record(view);
    }
    return moved;
}

void views_vacate(view *view, uint32_t row) {
    if (view->chunk != NULL) {
        chunk_return_slot(view->chunk, row, view->slot[row]);
    }
    view->live--;
}

/* ---- All views ---- */

/* A current view may have rows that are available but still revoked, so it too must be reopened. */
void views_offer_again(void) {
    for (view *view = LIST_FIRST(&views), *next; view != NULL; view = next) {
        next = LIST_NEXT(view, among_all);
        if (view->class == NULL) {
            continue;
        }
        if (view == view->class->current) {
            view->class->current = NULL;
        }
        if (views_is_finished(view)) {
            views_close(view);
        } else if (!view->listed) {
            list(view);
        }
    }
}

void views_usage(ab_usage *usage) {
    size_t in_chunks = 0;
    for (const view *view = LIST_FIRST(&views); view != NULL; view = LIST_NEXT(view, among_all)) {
        size_t objects = view->live - view->waiting;
        if (view->class == NULL) {
            usage->mapped_bytes += view->object_size;
            usage->mapped_blocks++;
        } else if (view->chunk == NULL) {
            usage->used_bytes += row_bytes(view, (uint32_t)objects);
        } else {
            in_chunks += objects * view->object_size;
        }
    }
    usage->used_bytes += in_chunks;
    usage->free_bytes += heap_resident_bytes() - in_chunks;
}

void views_set_inherited(bool inherited) {
    for (view *view = LIST_FIRST(&views); view != NULL; view = LIST_NEXT(view, among_all)) {
        backend_set_inherited(view, inherited);
    }
}

/* The kernel has already copied the views with private pages, along with their markers. */
bool views_rebuild(void) {
    for (view *view = LIST_FIRST(&views); view != NULL; view = LIST_NEXT(view, among_all)) {
        view->revoking = 0; /* Those threads do not exist in the child. */
        if (view->chunk != NULL && !backend_rebuild_view(view)) {
            return false;
        }
    }
    return true;
}

static bool unshare_view(view *view) {
    chunk *chunk = view->chunk;
    view->chunk = NULL;
    view->revoking = 0;
    if (!backend_rebuild_view(view)) {
        return false;
    }
    for (uint32_t row = 0; row < view->rows; row++) {
        if (space_is_in_use(row_page(view, row))) {
            char *object = object_in(view, row);
            memcpy(object, chunk->memory.canonical + (object - row_address(view, 0)),
                   view->object_size);
            chunk_return_slot(chunk, row, view->slot[row]);
            stats.unshared_objects++;
        }
    }
    chunk_let_go(chunk);
    return true;
}

bool views_unshare(void) {
    for (view *view = LIST_FIRST(&views); view != NULL; view = LIST_NEXT(view, among_all)) {
        if (view->chunk != NULL && !unshare_view(view)) {
            return false;
        }
    }
    return true;
}
